"""A child process under a deadline and a memory cap. Knows neither torch nor pytest."""
