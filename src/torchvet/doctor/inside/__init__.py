"""The worker's half of the doctor: it runs the job and measures. The parent draws the conclusions."""
