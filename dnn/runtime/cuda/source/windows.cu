// Pooling, and the two rearrangements that make a convolution a product.
//
// Each thread owns one element of the result and gathers what it needs, so nothing is atomic.
// Neighbouring threads take neighbouring channels.

// These two mirror the classes in geometry.py.
struct Axis {
  Index input, output, taps, stride, dilation, pad_before, pad_after;
};

struct Sliding {
  Index channels;
  Axis rows, columns;
};

struct Range {
  Index begin, end;
};

struct Place {
  Index image, row, column, channel;
};

DEVICE Place place_of(Index flat, Index height, Index width, Index channels) {
  const Index channel = peel(flat, channels), column = peel(flat, width), row = peel(flat, height);
  return {flat, row, column, channel};
}

DEVICE Index input_at(const Sliding& s, const Place& p, Index row, Index column) {
  return ((p.image * s.rows.input + row) * s.columns.input + column) * s.channels + p.channel;
}

// The inputs that a pooling window covers.
DEVICE Range covered(const Axis& axis, Index output) {
  const Index start = output * axis.stride - axis.pad_before;
  return {most(start, 0), least(start + axis.taps, axis.input)};
}

// The outputs whose windows span an input.
DEVICE Range spanning(const Axis& axis, Index input) {
  const Index padded = input + axis.pad_before, extent = (axis.taps - 1) * axis.dilation + 1;
  return {padded < extent ? 0 : (padded - extent) / axis.stride + 1,
          least(padded / axis.stride + 1, axis.output)};
}

// Sums term(row, column, pixel) over the output pixels whose windows span the input at `p`.
template <class Term>
DEVICE float sum_over_windows(const Sliding& s, const Place& p, Term term) {
  const Range rows = spanning(s.rows, p.row), columns = spanning(s.columns, p.column);
  float sum = 0;
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index column = columns.begin; column < columns.end; ++column) {
      sum += term(row, column, (p.image * s.rows.output + row) * s.columns.output + column);
    }
  }
  return sum;
}

DEVICE float area(Range rows, Range columns) {
  return float((rows.end - rows.begin) * (columns.end - columns.begin));
}

// Whether x is what a maximum came from. A NaN always is, since it makes the maximum NaN.
DEVICE bool attains(float x, float maximum) { return x == maximum || x != x; }

KERNEL max_pool(const float* x, float* y, Index size, Sliding s) {
  GRID_LOOP(i, size) {
    const Place p = place_of(i, s.rows.output, s.columns.output, s.channels);
    const Range rows = covered(s.rows, p.row), columns = covered(s.columns, p.column);
    float best = -infinity();
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index column = columns.begin; column < columns.end; ++column) {
        const float value = x[input_at(s, p, row, column)];
        if (value > best || value != value) best = value;
      }
    }
    y[i] = best;
  }
}

// Whether no input before `p`, in row-major order, attains the maximum of this window.
DEVICE bool comes_first(const float* x, const Sliding& s, const Place& p, Range rows, Range columns,
                        float maximum) {
  for (Index row = rows.begin; row <= p.row; ++row) {
    const Index end = row < p.row ? columns.end : p.column;
    for (Index column = columns.begin; column < end; ++column) {
      if (attains(x[input_at(s, p, row, column)], maximum)) return false;
    }
  }
  return true;
}

KERNEL max_pool_backward(const float* x, const float* y, const float* dy, const float* trend,
                         float* dx, Index size, Sliding s) {
  GRID_LOOP(i, size) {
    const Place p = place_of(i, s.rows.input, s.columns.input, s.channels);
    dx[i] = sum_over_windows(s, p, [&](Index row, Index column, Index pixel) {
      const Index o = pixel * s.channels + p.channel;
      const bool wins = attains(x[i], y[o]) && comes_first(x, s, p, covered(s.rows, row),
                                                           covered(s.columns, column), y[o]);
      return wins ? dy[o] : 0.0f;
    });
    if (!trend) continue;
    const float* own = trend + p.channel;
    dx[i] += (x[i] - own[0]) * own[s.channels] + own[2 * s.channels];
  }
}

KERNEL average_pool(const float* x, float* y, Index size, Sliding s) {
  GRID_LOOP(i, size) {
    const Place p = place_of(i, s.rows.output, s.columns.output, s.channels);
    const Range rows = covered(s.rows, p.row), columns = covered(s.columns, p.column);
    // Row by row, which keeps the rounding error of a whole-image window small.
    float sum = 0;
    for (Index row = rows.begin; row < rows.end; ++row) {
      float part = 0;
      for (Index column = columns.begin; column < columns.end; ++column) {
        part += x[input_at(s, p, row, column)];
      }
      sum += part;
    }
    y[i] = sum / area(rows, columns);
  }
}

KERNEL average_pool_backward(const float* dy, float* dx, Index size, Sliding s) {
  GRID_LOOP(i, size) {
    const Place p = place_of(i, s.rows.input, s.columns.input, s.channels);
    dx[i] = sum_over_windows(s, p, [&](Index row, Index column, Index pixel) {
      return dy[pixel * s.channels + p.channel] /
             area(covered(s.rows, row), covered(s.columns, column));
    });
  }
}

// `size` is that of y.
KERNEL global_max_pool_backward(const float* x, const float* y, const float* dy, float* dx,
                                Index size, Index positions, Index channels) {
  GRID_LOOP(o, size) {
    const Index begin = o / channels * positions * channels + o % channels;
    const Index end = begin + positions * channels;
    const float best = y[o];
    Index ties = 0;
    for (Index i = begin; i < end; i += channels) ties += attains(x[i], best);
    const float share = dy[o] / float(ties);
    for (Index i = begin; i < end; i += channels) dx[i] = attains(x[i], best) ? share : 0.0f;
  }
}

// What a tap of the window at output `p` reads: zero in the padding. `p.channel` is the input's.
DEVICE float tapped(const float* x, const Sliding& s, const Place& p, Index tap) {
  const Index across = peel(tap, s.columns.taps);
  const Index row = p.row * s.rows.stride + tap * s.rows.dilation - s.rows.pad_before;
  const Index column =
      p.column * s.columns.stride + across * s.columns.dilation - s.columns.pad_before;
  const bool inside = row >= 0 && row < s.rows.input && column >= 0 && column < s.columns.input;
  return inside ? x[input_at(s, p, row, column)] : 0.0f;
}

// Sums term(pixel, tap) over the output pixels, and their taps, that read the input at `p`.
template <class Term>
DEVICE float sum_over_taps(const Sliding& s, const Place& p, Term term) {
  return sum_over_windows(s, p, [&](Index row, Index column, Index pixel) {
    Index down = p.row + s.rows.pad_before - row * s.rows.stride;
    Index across = p.column + s.columns.pad_before - column * s.columns.stride;
    if (peel(down, s.rows.dilation) || peel(across, s.columns.dilation)) return 0.0f;
    return term(pixel, down * s.columns.taps + across);
  });
}

// `patches` has the axes (image, output row, output column, tap, channel).
KERNEL im2col(const float* x, float* patches, Index size, Sliding s) {
  GRID_LOOP(i, size) {
    Index pixel = i;
    const Index channel = peel(pixel, s.channels), tap = peel(pixel, s.rows.taps * s.columns.taps);
    Place p = place_of(pixel, s.rows.output, s.columns.output, 1);
    p.channel = channel;
    patches[i] = tapped(x, s, p, tap);
  }
}

KERNEL col2im(const float* patches, float* dx, Index size, Sliding s) {
  GRID_LOOP(i, size) {
    const Place p = place_of(i, s.rows.input, s.columns.input, s.channels);
    dx[i] = sum_over_taps(s, p, [&](Index pixel, Index tap) {
      return patches[(pixel * s.rows.taps * s.columns.taps + tap) * s.channels + p.channel];
    });
  }
}
