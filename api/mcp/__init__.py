"""The passkey operations over MCP, and the OAuth by which an MCP client gets its bearer."""
