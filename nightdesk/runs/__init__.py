"""Runs: their steps, ledgers and files."""
