"""What an operator sees of a running server: counts, gauges and logs."""
