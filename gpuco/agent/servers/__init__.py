"""Servers that run outside gpuco: telling their processes, freeing their cards, and bringing them back."""
