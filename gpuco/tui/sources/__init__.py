"""Where frames come from: the agent, the cards or a recording."""
