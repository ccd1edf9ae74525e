"""What the core knows: the cards, the running jobs and the waiting ones."""
