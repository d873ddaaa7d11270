"""Records, the results file, baselines and tiers. Works from files alone, without torch."""
