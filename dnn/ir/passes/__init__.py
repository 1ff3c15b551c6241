"""Rewrites of a dataflow graph. Each takes time in proportion to the number of nodes."""
