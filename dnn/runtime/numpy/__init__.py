"""Runs a record op by op, through each op's own formula."""
