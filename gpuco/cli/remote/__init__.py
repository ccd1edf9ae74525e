"""`gpuco --host`: the end on the laptop, which needs nothing of Linux, and the end on the box.

`laptop.py` makes packs whose paths are the box's, and `box.py` takes them and starts the command. One ssh connection
carries those, the command's streams and any ports (`channel.py`), so no port is opened and no daemon runs. The command
learns of the packs from `client/host_call.py`. `client/snapshot/sent.py` puts the hook into it, so that it reads
directives and digests from them.
"""
