"""One reader for each log format. Each has `recognises(lines)`, and `read(lines, builder)` to fill a builder."""
