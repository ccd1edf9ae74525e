"""The requests of a lab: from this node's users to the head, and from the head, which is not trusted, to this node."""
