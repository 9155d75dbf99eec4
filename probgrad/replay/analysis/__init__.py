"""Facts about a graph. Nothing here rewrites one."""
