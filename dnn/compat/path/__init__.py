"""A folder for `sys.path`, which is all that a spawned worker inherits of a script's imports."""
