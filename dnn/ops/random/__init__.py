"""Random draws, which `dnn.random` publishes."""
