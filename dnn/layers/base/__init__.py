"""`Layer`, and what the families of layers share."""
