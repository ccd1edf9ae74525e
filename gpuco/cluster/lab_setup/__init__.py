"""How root puts a node into a lab, and keeps it there."""
