"""What was recorded: the graph of ops, the recorder that builds it, and what stops code from being replayed."""
