"""The types of the replies, which are also the commands' JSON. Keys are only ever added.

An agent that has not been restarted since an upgrade lacks the newest keys, so clients read those with `get`.
"""
