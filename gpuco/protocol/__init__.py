"""What passes between a client and a queue: requests, typed replies and reason codes.

A request is one line of JSON with `version`, `request` and the arguments of its handler. The reply has `result`, or
`error` and `code`, after any lines with a `part` of a long list. Only programs of one version talk to each other, and
`versions.py` says which to restart or reinstall. `shutdown` alone passes that check, so that an old agent can be
stopped.
"""
