"""Connections to addresses that a user or a model chose."""
