"""Plain frozen data, shared by every layer."""
