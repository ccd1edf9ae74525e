"""One reader a format. Each has `recognises(lines)`, and `read(lines, sheet)` to fill a sheet."""
