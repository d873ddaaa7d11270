"""Jobs to time: the user's own and the built-in ones, their batches, and how much work they are."""
