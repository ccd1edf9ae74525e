"""A simulated node. The core sees only what a card would report, never the simulation's true state."""
