"""Errors, paths, limits and text, for every layer. It uses the standard library only."""
