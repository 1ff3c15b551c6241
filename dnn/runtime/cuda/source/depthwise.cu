// Depthwise convolution and its gradients. Needs columns.cu and windows.cu.

KERNEL depthwise(const float* x, const float* kernel, float* y, Index size, Index multiplier,
                 Sliding s) {
  const Index filters = s.channels * multiplier;
  GRID_LOOP(i, size) {
    Place p = place_of(i, s.rows.output, s.columns.output, filters);
    const Index filter = p.channel;
    p.channel /= multiplier;
    float sum = 0;
    for (Index tap = 0; tap < s.rows.taps * s.columns.taps; ++tap) {
      sum += tapped(x, s, p, tap) * kernel[tap * filters + filter];
    }
    y[i] = sum;
  }
}

KERNEL depthwise_backward(const float* dz, const float* kernel, float* dx, Index size,
                          Index multiplier, Sliding s) {
  GRID_LOOP(i, size) {
    const Place p = place_of(i, s.rows.input, s.columns.input, s.channels);
    dx[i] = sum_over_taps(s, p, [&](Index pixel, Index tap) {
      const float* slopes = dz + (pixel * s.channels + p.channel) * multiplier;
      const float* weights = kernel + (tap * s.channels + p.channel) * multiplier;
      float sum = 0;
      for (Index m = 0; m < multiplier; ++m) sum += slopes[m] * weights[m];
      return sum;
    });
  }
}

// The table has a row for each output pixel, and a column for each weight.
KERNEL depthwise_parts(double* partial, Index rows, Index weights, Index parts, const float* x,
                       const float* dz, Index multiplier, Sliding s) {
  const Index filters = s.channels * multiplier;
  first_stage(partial, rows, weights, parts, [=](Index i, Index tap) {
    const Index pixel = i / weights, filter = peel(tap, filters);
    Place p = place_of(pixel, s.rows.output, s.columns.output, 1);
    p.channel = filter / multiplier;
    return Pair{tapped(x, s, p, tap) * dz[pixel * filters + filter], 0};
  });
}
