"""Checks and benchmarks on the nodes of a Ray cluster. See docs/fleet.md. The driver imports no torch."""
