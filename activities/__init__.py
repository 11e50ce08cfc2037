"""The I/O of the workflows. Every activity is safe to repeat."""
