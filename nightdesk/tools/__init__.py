"""What a flow or an agent can do to the world."""
