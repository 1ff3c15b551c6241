// Max and average pooling, vectorised across channels.
#pragma once

// The part of a window that lies inside the image, which is never empty.
struct Window {
  Index corner;  // flat index of its first pixel in the input
  Index height, width, row_step, column_step, channel;

  // Calls body(i) with the flat index of each pixel, in row-major order.
  template <class Body>
  DNN_INLINE void each(const Body& body) const {
    for (Index y = 0, row = corner; y < height; ++y, row += row_step) {
      for (Index x = 0, i = row; x < width; ++x, i += column_step) body(i);
    }
  }
};

DNN_INLINE Range covered(const Axis& axis, Index output) {
  const Index start = output * axis.stride - axis.pad_before;
  return {std::max<Index>(start, 0), std::min(start + axis.taps, axis.input)};
}

// Calls body(window, o, lanes) for each vector of channels, at flat output index o, of an output
// line. Lines are numbered through the whole batch. Unless the body `Adds`, vectors may overlap.
template <bool Adds, class Body>
__attribute__((flatten)) void for_windows(const Sliding s, Index line, const Body body) {
  const Range rows = covered(s.rows, line % s.rows.output);
  const Index row_step = s.columns.input * s.channels;
  const Index top = (line / s.rows.output * s.rows.input + rows.begin) * row_step;
  for (Index column = 0; column < s.columns.output; ++column) {
    const Range columns = covered(s.columns, column);
    const Index corner = top + columns.begin * s.channels;
    const Index output = (line * s.columns.output + column) * s.channels;
    const auto visit = [&](Index height, Index width) {
      const auto one = [&](Index c, auto lanes) {
        body(Window{corner + c, height, width, row_step, s.channels, c}, output + c, lanes);
      };
      Adds ? for_vectors({0, s.channels}, one) : for_overlapping_vectors(s.channels, one);
    };
    // The commonest window gets a copy without loops.
    rows.size() == 2 && columns.size() == 2 ? visit(2, 2) : visit(rows.size(), columns.size());
  }
}

double pooling_work(const Sliding& s) {
  return double(s.batch) * s.output_pixels() * s.taps() * round_up(s.channels, kLanes);
}

template <class Body>
void pool_forward(const Sliding& s, const Body& body) {
  parallel_ranges(s.batch * s.rows.output, 1, pooling_work(s), [&](Range lines) {
    for (Index line = lines.begin; line < lines.end; ++line) for_windows<false>(s, line, body);
  });
}

// Whether each input lies in exactly one window.
bool tiled(const Axis& axis) {
  return axis.stride == axis.taps && axis.output * axis.taps - axis.pad_before >= axis.input;
}

// dx is base(i, channel, lanes), plus what body(window, o, lanes, add) gives to add(i, vector).
// Windows may overlap, so a thread takes whole images; it starts each row of dx just before the
// first window reaches it, to find it in the cache.
template <class Base, class Body>
void pool_backward(const Sliding& s, float* dx, const Base base, const Body body) {
  if (tiled(s.rows) && tiled(s.columns)) {
    return pool_forward(s, [=](Window window, Index o, auto lanes) {
      body(window, o, lanes,
           [&](Index i, Vector x) { stream(dx + i, base(i, window.channel, lanes) + x, lanes); });
    });
  }
  const Index channels = s.channels, row_step = s.columns.input * channels;
  parallel_ranges(s.batch, 1, pooling_work(s), [&](Range images) {
    for (Index image = images.begin; image < images.end; ++image) {
      Index at = image * s.rows.input * row_step;
      for (Index row = 0; row < s.rows.output; ++row) {
        const Index reach = row + 1 < s.rows.output ? covered(s.rows, row).end : s.rows.input;
        for (const Index end = (image * s.rows.input + reach) * row_step; at < end; at += channels) {
          for_overlapping_vectors(channels, [=](Index c, auto lanes) {
            stream(dx + at + c, base(at + c, c, lanes), lanes);
          });
        }
        for_windows<true>(s, image * s.rows.output + row, [=](Window window, Index o, auto lanes) {
          body(window, o, lanes,
               [&](Index i, Vector x) { store(dx + i, load(dx + i, lanes) + x, lanes); });
        });
      }
    }
  });
}

struct Zeros {
  template <class Lanes>
  DNN_INLINE Vector operator()(Index, Index, Lanes) const {
    return Vector{};
  }
};

// Whether x is what a maximum came from. A NaN always is, since it makes the maximum NaN.
DNN_INLINE Mask attains(Vector x, Vector maximum) { return (x == maximum) | (x != x); }

void max_pool2d(const Sliding& s, const float* x, float* y) {
  pool_forward(s, [=](Window window, Index o, auto lanes) {
    Vector best = broadcast(-std::numeric_limits<float>::infinity());
    Mask unordered{};
    window.each([&](Index i) {
      const Vector value = load(x + i, lanes);
      best = value > best ? value : best;
      unordered |= value != value;
    });
    stream(y + o, as_float(as_bits(best) | (Bits)unordered), lanes);  // all ones is a NaN
  });
}

// `trend` is null, or has three rows of channels, with which (x - first) * second + third is added.
void max_pool2d_backward(const Sliding& s, const float* x, const float* y, const float* dy,
                         const float* trend, float* dx) {
  const auto claim = [=](Window window, Index o, auto lanes, auto add) {
    const Vector best = load(y + o, lanes);
    Bits unclaimed = as_bits(load(dy + o, lanes));
    window.each([&](Index i) {
      const Bits wins = (Bits)attains(load(x + i, lanes), best);
      add(i, as_float(unclaimed & wins));
      unclaimed &= ~wins;
    });
  };
  if (!trend) return pool_backward(s, dx, Zeros(), claim);
  const auto line = [=, step = s.channels](Index i, Index c, auto lanes) {
    const Vector centred = load(x + i, lanes) - load(trend + c, lanes);
    return centred * load(trend + step + c, lanes) + load(trend + 2 * step + c, lanes);
  };
  pool_backward(s, dx, line, claim);
}

void average_pool2d(const Sliding& s, const float* x, float* y) {
  pool_forward(s, [=](Window window, Index o, auto lanes) {
    // Row by row, which keeps the rounding error of a whole-image window small.
    Vector sum{};
    for (Index row = 0; row < window.height; ++row) {
      const float* pixels = x + window.corner + row * window.row_step;
      Vector part{};
      for (Index j = 0; j < window.width; ++j) part += load(pixels + j * window.column_step, lanes);
      sum += part;
    }
    stream(y + o, sum / float(window.height * window.width), lanes);
  });
}

void average_pool2d_backward(const Sliding& s, const float* dy, float* dx) {
  pool_backward(s, dx, Zeros(), [=](Window window, Index o, auto lanes, auto add) {
    const Vector share = load(dy + o, lanes) / float(window.height * window.width);
    window.each([&](Index i) { add(i, share); });
  });
}

void global_max_pool_backward(Index batch, Table image, const float* x, const float* y,
                              const float* dy, float* dx) {
  const Index channels = image.channels;
  parallel_ranges(batch, 1, 2.0 * batch * image.size(), [&](Range images) {
    for (Index n = images.begin; n < images.end; ++n) {
      for_vectors({0, channels}, [=](Index c, auto lanes) {
        const Window window{n * image.size() + c, 1, image.rows, 0, channels, c};
        const Vector best = load(y + n * channels + c, lanes);
        Mask ties{};
        window.each([&](Index i) { ties -= attains(load(x + i, lanes), best); });
        const Vector share =
            load(dy + n * channels + c, lanes) / __builtin_convertvector(ties, Vector);
        window.each([&](Index i) {
          stream(dx + i, attains(load(x + i, lanes), best) ? share : Vector{}, lanes);
        });
      });
    }
  });
}
