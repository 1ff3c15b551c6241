"""What computes: the kernels for each device, and the formulas that they share."""
