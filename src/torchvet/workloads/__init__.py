"""Models and jobs, the one step runner, and the CPU's reference for a step."""
