"""Reaching a user outside the console: their channels, and what is delivered to them."""
