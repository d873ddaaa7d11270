"""What results say: tiers, speed-ups, the matrix and differences. It works from records alone."""
