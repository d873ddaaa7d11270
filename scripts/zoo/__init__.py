"""Real architectures, the ways in which people run them, and fitting their calls to a check's budget."""
