"""Scripts for those who work on Nightdesk."""
