"""Records, the results file and baselines. It works from files alone, without torch."""
