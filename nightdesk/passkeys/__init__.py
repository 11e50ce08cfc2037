"""The passkey broker: passkeys that agents sign in with and never hold."""
