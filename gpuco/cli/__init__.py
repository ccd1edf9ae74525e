"""The `gpuco` command."""
