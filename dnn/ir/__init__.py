"""The record of a computation, and the passes that turn it into a plan. Nothing here computes."""
