"""Running a script that was written for CUDA on any backend, unchanged."""
