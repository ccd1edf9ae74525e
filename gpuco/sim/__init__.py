"""A simulated node. The core never sees its truth, only what a card would report."""
