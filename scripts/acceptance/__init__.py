"""The parts of accept_automations_v1.py."""
