"""Convolution, pooling and resampling layers."""
