"""Arrays in, figures out: the checks on weights, chains and tails, and the verdict that reports them."""
