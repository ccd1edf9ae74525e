"""Carries requests between nodes. It is the only part that knows Ray."""
