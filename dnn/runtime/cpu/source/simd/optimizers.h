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

void adam_update(const std::vector<Slot>& slots, const Adam& adam) {
  parallel_slots(slots, 4, [&](const Slot& slot, Range range) {
    for_vectors(range, [slot, adam](Index i, auto lanes) {
      Vector m = load(slot.state[0] + i, lanes), v = load(slot.state[1] + i, lanes);
      adam_moments(load(slot.grad + i, lanes), m, v, adam.rate_1, adam.rate_2);
      const Vector weight = load(slot.weight + i, lanes);
      store(slot.state[0] + i, m, lanes);
      store(slot.state[1] + i, v, lanes);
      if (slot.state[2]) {
        v = adam_peak(load(slot.state[2] + i, lanes), v);
        store(slot.state[2] + i, v, lanes);
      }
      store(slot.weight + i, adam_step(weight, m, v, adam.alpha, adam.epsilon), lanes);
    });
  });
}

void sgd_update(const std::vector<Slot>& slots, const Sgd& sgd) {
  parallel_slots(slots, 2, [&](const Slot& slot, Range range) {
    for_vectors(range, [slot, sgd](Index i, auto lanes) {
      const Vector weight = load(slot.weight + i, lanes), grad = load(slot.grad + i, lanes);
      if (!slot.state[0]) return store(slot.weight + i, sgd_step(weight, grad, sgd.rate), lanes);
      Vector velocity = load(slot.state[0] + i, lanes);
      store(slot.weight + i,
            momentum_step(weight, grad, velocity, sgd.rate, sgd.momentum, sgd.nesterov), lanes);
      store(slot.state[0] + i, velocity, lanes);
    });
  });
}
