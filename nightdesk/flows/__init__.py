"""Flows, the bundles that publish them, and their interpreter."""
