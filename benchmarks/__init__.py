"""Nightdesk beside AbstractGateway, which serves the same routes. Run `python -m benchmarks --help`."""
