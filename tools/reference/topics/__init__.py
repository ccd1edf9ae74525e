"""The pages on one topic each. A module here has a `TITLE`, a `SUMMARY` and a `page()`, and gives the page its name."""
