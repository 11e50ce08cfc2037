"""Automations: definitions, commands, occurrences and attention."""
