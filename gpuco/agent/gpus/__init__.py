"""The agent's work on the cards: samples, locks, power limits and history."""
