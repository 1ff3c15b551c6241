// Passes over all of a model's weights at once.
#pragma once

// Calls body(slot, range) on each part of each slot. A thread has the same share of a slot in every
// pass, which it then finds in its cache.
template <class Body>
void parallel_slots(const std::vector<Slot>& slots, double work_per_element, const Body& body) {
  Index total = 0;
  for (const Slot& slot : slots) total += slot.size;
  const int threads = threads_for(work_per_element * total);
  const Index parts = pieces_for(threads);
  parallel_tasks(parts, threads, [&](Index part, int) {
    for (const Slot& slot : slots) body(slot, piece(slot.size, part, parts, kCacheLine));
  });
}

bool all_finite(const std::vector<Slot>& slots, bool squared) {
  std::atomic<bool> finite{true};
  parallel_slots(slots, 0.5, [&](const Slot& slot, Range range) {
    Mask beyond{};
    for_vectors(range, [&beyond, squared, values = slot.grad](Index i, auto lanes) {
      beyond |= ~is_finite(load(values + i, lanes), squared);
    });
    if (sum_lanes(as_float((Bits)beyond)) != 0) finite = false;  // all ones is a NaN
  });
  return finite;
}

// In float64, where the square of a float neither overflows nor rounds.
double squared_norm(Index size, const float* x) {
  constexpr Index kStretch = 16384, kChains = 4 * kLanes;
  std::vector<double> totals(divide_up(size, kStretch));
  parallel_ranges(Index(totals.size()), 1, size, [&](Range stretches) {
    for (Index stretch = stretches.begin; stretch < stretches.end; ++stretch) {
      const Index end = std::min(size, (stretch + 1) * kStretch);
      double sums[kChains] = {};
      Index i = stretch * kStretch;
      for (; i + kChains <= end; i += kChains) {
        for (Index j = 0; j < kChains; ++j) sums[j] += double(x[i + j]) * double(x[i + j]);
      }
      double total = 0;
      for (; i < end; ++i) total += double(x[i]) * double(x[i]);
      totals[stretch] = std::accumulate(sums, sums + kChains, total);
    }
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

// Rounds a product, which the compiler would otherwise contract with the sum that it goes into.
DNN_INLINE Vector rounded(Vector x) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
  asm("" : "+v"(x));
#elif defined(__aarch64__)
  asm("" : "+w"(x));
#else  // The sanitized build has vectors that are wider than its registers.
  asm("" : "+m"(x));
#endif
  return x;
}

// Stores update(i, lanes, weight, grad) in each vector of a range of the slot's weight. Where a
// sparse gradient has no row, is_idle(stretch) may tell that the update would change nothing.
template <class Update, class IsIdle>
DNN_INLINE void update_weight(const Slot& slot, Range range, const Update update,
                              const IsIdle is_idle) {
  const auto apply = [=, weights = slot.weight, decay = slot.decay](Index i, auto lanes,
                                                                    Vector grad) {
    Vector weight = load(weights + i, lanes);
    if (decay != 0) weight += weight * decay;
    store(weights + i, update(i, lanes, weight, grad), lanes);
  };
  // Element i of the weight has element i + shift of `grad`.
  const auto given = [&](Range part, Index shift) {
    for_vectors(part, [=, grad = slot.grad, scale = slot.scale](Index i, auto lanes) {
      apply(i, lanes, rounded(load(grad + (i + shift), lanes) * scale));
    });
  };
  if (slot.width == 0) return given(range, 0);
  // Where more than a quarter of the stretches change, asking costs more than it spares.
  constexpr int kMostActivity = 48;
  int activity = 0;
  const auto absent = [&](Range part) {
    const Vector zero = broadcast(0 * slot.scale);
    const bool may_idle = slot.decay == 0 && zero[0] == 0;
    for (Range stretch{part.begin, part.begin}; stretch.end < part.end;) {
      const bool asks = may_idle && activity < kMostActivity;
      const Index size = (asks ? 2 : 1024) * kCacheLine;
      stretch = {stretch.end, std::min(stretch.end + size, part.end)};
      if (asks && is_idle(stretch)) {
        activity -= activity > 0;
        continue;
      }
      activity = asks ? activity + 3 : kMostActivity - 16;
      for_vectors(stretch, [=](Index i, auto lanes) { apply(i, lanes, zero); });
    }
  };
  const auto first = slot.rows.begin(), last = slot.rows.end();
  Index done = range.begin;
  for (auto row = std::lower_bound(first, last, done / slot.width);
       row != last && *row * slot.width < range.end; ++row) {
    const Index start = *row * slot.width;
    const Range own{std::max(start, done), std::min(start + slot.width, range.end)};
    absent({done, own.begin});
    given(own, (row - first) * slot.width - start);
    done = own.end;
  }
  absent({done, range.end});
}

DNN_INLINE bool all_zero(const float* x, Range range) {
  Bits bits{};
  for_vectors(range, [x, &bits](Index i, auto lanes) { bits |= as_bits(load(x + i, lanes)); });
  return !any_lane((Mask)bits);
}

void adam_update(const std::vector<Slot>& slots, const Adam& adam) {
  // Without a gradient, moments of zero stay so, and so does their step.
  const bool rests = adam.epsilon > 0 && adam.epsilon < INFINITY &&
                     std::isfinite(adam.alpha + adam.rate_1 + adam.rate_2);
  parallel_slots(slots, 4, [&](const Slot& slot, Range range) {
    float *ms = slot.state[0], *vs = slot.state[1], *peaks = slot.state[2];
    const auto update = [=](Index i, auto lanes, Vector weight, Vector grad) {
      Vector m = load(ms + i, lanes), v = load(vs + i, lanes);
      adam_moments(grad, m, v, adam.rate_1, adam.rate_2);
      store(ms + i, m, lanes);
      store(vs + i, v, lanes);
      if (peaks) {
        v = adam_peak(load(peaks + i, lanes), v);
        store(peaks + i, v, lanes);
      }
      return adam_step(weight, m, v, adam.alpha, adam.epsilon);
    };
    update_weight(slot, range, update, [=, weights = slot.weight](Range stretch) {
      // The processor cannot foresee which weights will be read. Choosing an address is no branch.
      const Index later = std::min(stretch.begin + 64 * kCacheLine, range.end - 1);
      const float* wanted = vs[later] != 0 ? weights : vs;
      for (Index j = 0; j < 2 * kCacheLine; j += kCacheLine) {
        prefetch(wanted, later + j);
        prefetch(ms, later + j);
        prefetch(vs, later + 32 * kCacheLine + j);
      }
      return rests && !peaks && all_zero(vs, stretch) && all_zero(ms, stretch);
    });
  });
}

void sgd_update(const std::vector<Slot>& slots, const Sgd& sgd) {
  const bool rests = std::isfinite(sgd.rate + sgd.momentum);
  parallel_slots(slots, 2, [&](const Slot& slot, Range range) {
    float* velocities = slot.state[0];
    const auto update = [=](Index i, auto lanes, Vector weight, Vector grad) {
      if (!velocities) return sgd_step(weight, grad, sgd.rate);
      Vector velocity = load(velocities + i, lanes);
      weight = momentum_step(weight, grad, velocity, sgd.rate, sgd.momentum, sgd.nesterov);
      store(velocities + i, velocity, lanes);
      return weight;
    };
    update_weight(slot, range, update, [=](Range stretch) {
      return rests && (!velocities || all_zero(velocities, stretch));
    });
  });
}
