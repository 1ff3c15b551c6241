"""The C++ extension."""
