"""A user's own mailbox: reading it for triggers, and sending through it."""
