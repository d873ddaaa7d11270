"""What only checks use: samples, fresh processes, blocked checks and the trials of operators."""
