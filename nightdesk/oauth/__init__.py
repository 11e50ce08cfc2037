"""OAuth 2.1: how an app that holds no API key gets a grant from the owner."""
