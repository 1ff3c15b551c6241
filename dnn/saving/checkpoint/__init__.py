"""The parts of dnn's own checkpoint format."""
