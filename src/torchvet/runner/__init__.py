"""Running checks in workers: one scheduler, and the record of a run. It imports neither torch nor pytest."""
