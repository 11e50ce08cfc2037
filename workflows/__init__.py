"""Deterministic sequencing. Only ids and small values pass through here."""
