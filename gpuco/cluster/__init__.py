"""Several nodes as one queue, over Ray. Only `link` and `probe` import Ray, each in a process of its own."""
