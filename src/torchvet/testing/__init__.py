"""What checks share: the CPU oracle, leak trends, fresh processes, models and datasets."""
