"""Presents an analysis as advice, tables, figures and an HTML page."""
