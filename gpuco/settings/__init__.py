"""Reads the TOML that users write: the config, policies and profiles."""
