// Passes over many weights in one launch.

// The arrays of one weight. Elements are numbered through all the slots, and `end` is where this
// slot's stop. State that an optimizer lacks is null. `out` takes the new weight, and may be
// the weight itself.
struct Slot {
  Index end;
  const float* grad;
  const float* weight;
  float* out;
  float* state[3];
};

// Passed by value, so that no table has to be copied to the card.
struct Slots {
  Slot slot[SLOTS];
};

// Sets `cursor`, `slot` and `i` for each of this thread's elements, and runs the body. A macro,
// because a reference to a parameter can make the compiler copy it to a thread's local memory.
#define FOR_SLOTS(slots, size, ...)                          \
  int cursor = 0;                                            \
  Index begin = 0;                                           \
  GRID_LOOP(element, size) {                                 \
    while (element >= slots.slot[cursor].end) {              \
      begin = slots.slot[cursor++].end;                      \
    }                                                        \
    const Slot slot = slots.slot[cursor];                    \
    const Index i = element - begin;                         \
    __VA_ARGS__                                              \
  }

// Every thread that writes stores the same value, so their order does not matter.
KERNEL all_finite(Slots slots, Index size, bool* finite, bool squared) {
  FOR_SLOTS(slots, size, if (!is_finite(slot.grad[i], squared)) finite[cursor] = false;)
}

KERNEL adam_update(Slots slots, Index size, const Index* halted, float alpha, float rate_1,
                   float rate_2, float epsilon) {
  const bool stopped = halted && *halted;
  FOR_SLOTS(slots, size, {
    if (stopped) {
      slot.out[i] = slot.weight[i];
      continue;
    }
    float m = slot.state[0][i], v = slot.state[1][i];
    adam_moments(slot.grad[i], m, v, rate_1, rate_2);
    slot.state[0][i] = m;
    slot.state[1][i] = v;
    if (slot.state[2]) slot.state[2][i] = v = adam_peak(slot.state[2][i], v);
    slot.out[i] = adam_step(slot.weight[i], m, v, alpha, epsilon);
  })
}

KERNEL sgd_update(Slots slots, Index size, const Index* halted, float rate, float momentum,
                  bool nesterov) {
  const bool stopped = halted && *halted;
  FOR_SLOTS(slots, size, {
    if (stopped) {
      slot.out[i] = slot.weight[i];
      continue;
    }
    const float weight = slot.weight[i], grad = slot.grad[i];
    slot.out[i] = slot.state[0]
                      ? momentum_step(weight, grad, slot.state[0][i], rate, momentum, nesterov)
                      : sgd_step(weight, grad, rate);
  })
}
