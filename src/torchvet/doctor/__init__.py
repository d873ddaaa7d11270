"""Why one job freezes, leaks or goes wrong on a device. `inside` runs in the worker, and all else in the parent."""
