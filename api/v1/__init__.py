"""The passkey contract, under /v1. REST and MCP are both served from the table in operations.py."""
