"""One reader for each log format.

`recognises(start)` says from a log's first lines whether it has that format. `read(lines, builder, start)` then gets
all the lines, gives the builder nvidia-smi's names for the fields with `set_fields`, and each row with `add`.
"""
