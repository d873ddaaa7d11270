"""Workers: child processes with a backend loaded, under a deadline and a memory cap."""
