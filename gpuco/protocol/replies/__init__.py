"""The types of the replies. They are also the commands' JSON, so a documented key keeps its spelling."""
