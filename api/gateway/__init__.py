"""The automations contract, under /api/gateway."""
