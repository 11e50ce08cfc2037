"""The `nightdesk` command."""
