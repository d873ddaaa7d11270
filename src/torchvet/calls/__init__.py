"""One call of an operator: describing it, running it, shrinking it and writing its script."""
