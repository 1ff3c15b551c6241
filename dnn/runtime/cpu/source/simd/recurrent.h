// The loop over time of SimpleRNN, LSTM and GRU, forward and backward.
#pragma once

__attribute__((noinline)) Vector any_activation(Vector x, Activation activation) {
  return activated(x, activation);
}

__attribute__((noinline)) Vector any_slope(Vector y, Vector dy, Activation activation) {
  return activated_backward(y, dy, activation);
}

// A vector of units, for the formulas. States are padded, and all else may be read past its end.
template <bool Tanh, class Lanes>
struct UnitVector {
  Index j, units;
  Lanes lanes;
  Activation activation;

  DNN_INLINE Vector operator()(const float* row, int part) const {
    return load(row + part * units + j);
  }
  DNN_INLINE void put(float* row, int part, Vector x) const {
    if (row) store(row + part * units + j, x, lanes);  // A pass without a history keeps nothing.
  }
  DNN_INLINE void set(float* state, Vector x) const { store(state + j, x); }
  DNN_INLINE Vector activate(Vector x) const {
    return Tanh ? hyperbolic_tangent(x) : any_activation(x, activation);
  }
  DNN_INLINE Vector slope(Vector y, Vector dy) const {
    return Tanh ? hyperbolic_tangent_backward(y, dy) : any_slope(y, dy, activation);
  }
};

template <bool Tanh, class Formula>
DNN_INLINE void each_unit(Index units, Activation activation, Formula formula) {
  for_vectors({0, units}, [=](Index j, auto lanes) {
    formula(UnitVector<Tanh, decltype(lanes)>{j, units, lanes, activation});
  });
}

template <Cell Kind, bool Tanh, class Row>
void apply_cell(const Row& given, Index units, Activation activation) {
  const Row row = given;
  if constexpr (std::is_same_v<Row, CellRow>) {
    each_unit<Tanh>(units, activation, [=](auto at) { cell_begin(Kind, at, row); });
    each_unit<Tanh>(units, activation, [=](auto at) { cell_end(Kind, at, row); });
  } else {
    each_unit<Tanh>(units, activation, [=](auto at) { cell_backward(Kind, at, row); });
  }
}

template <class Row, bool Tanh>
constexpr void (*kCellFunctions[5])(const Row&, Index, Activation) = {
    apply_cell<Cell::simple, Tanh, Row>, apply_cell<Cell::lstm, Tanh, Row>,
    apply_cell<Cell::gru, Tanh, Row>, apply_cell<Cell::gru_before, Tanh, Row>,
    apply_cell<Cell::reset, true, Row>};

// What the two passes have in common. `gru_before` alone has gates in `candidate`.
struct Loop {
  const Recurrence& r;
  const Visits& visits;
  const bool resets_before = r.cell == Cell::gru_before;
  const Index stride = round_up(r.units, kCacheLine);  // between the states of two sequences
  const Share input, state, candidate;

  Loop(const Recurrence& r, const Visits& visits, Panels kernel, Panels recurrent)
      : r(r),
        visits(visits),
        input(r, visits, kernel, r.features, {0, r.gates()}, r.noise),
        state(r, visits, recurrent, r.units, {0, r.gates() - resets_before}, r.recurrent_noise),
        candidate(r, visits, recurrent, r.units, {2, 2 + resets_before}, r.recurrent_noise) {}

  // Where the parts of the history begin, after what the formulas keep.
  Index inputs_at() const { return visits.count() * r.kept(); }
  Index states_at() const { return inputs_at() + visits.count() * input.copied(); }
  Index candidates_at() const { return states_at() + visits.count() * state.copied(); }

  template <class Row>
  auto function(Cell cell) const {
    const bool tanh = r.activation.kind == Activation::tanh;
    return (tanh ? kCellFunctions<Row, true> : kCellFunctions<Row, false>)[int(cell)];
  }

  // Whether the output of a row at a step is zero, rather than its state.
  bool is_zeroed(Index row, Index step) const {
    const Index time = r.backwards ? r.steps - 1 - step : step;
    return r.outputs == Recurrence::zeroed && r.mask && r.mask[row * r.steps + time] == 0;
  }

  void read_states(Range rows, const float* from, float* to) const {
    std::fill_n(to, rows.size() * stride, 0.0f);
    for (Index i = 0; from && i < rows.size(); ++i) {
      std::copy_n(from + (rows.begin + i) * r.units, r.units, to + i * stride);
    }
  }

  void write_states(Range rows, const float* from, float* to) const {
    for (Index i = 0; to && i < rows.size(); ++i) {
      std::copy_n(from + i * stride, r.units, to + (rows.begin + i) * r.units);
    }
  }
};

// Each thread's own arrays, of the given sizes, each with a spare cache line after it.
template <int Count>
class Workspaces {
 public:
  Workspaces(int threads, const Index (&sizes)[Count])
      : buffer_(checked_product({threads, place(sizes)})) {}

  float* get(int seat, int array) const {
    return buffer_.data() + seat * starts_[Count] + starts_[array];
  }

 private:
  Index place(const Index (&sizes)[Count]) {
    for (int i = 0; i < Count; ++i) {
      starts_[i + 1] = starts_[i] + round_up(sizes[i], kCacheLine) + kCacheLine;
    }
    return starts_[Count];
  }

  Index starts_[Count + 1] = {};
  Buffer buffer_;
};

// One band of sequences on its way forward. Without a history, `spare` takes the operands' copies.
struct ForwardBand {
  const Loop& loop;
  const RecurrentPass& p;
  Index band;
  float *h, *c, *inputs, *sums, *candidates, *spare;
  const Recurrence& r = loop.r;
  const Range rows = loop.visits.rows(band);

  void run() const {
    loop.read_states(rows, p.first_h, h);
    loop.read_states(rows, p.first_c, c);
    const auto x = [&](Visit v) { return p.x + (v.row * r.steps + v.time) * r.features; };
    for (Index first = 0; first < r.steps; first += loop.visits.span) {
      const Range steps{first, std::min(first + loop.visits.span, r.steps)};
      const Range all = loop.visits.during(band, steps);
      float* copies = history(loop.inputs_at(), all.begin, loop.input.copied());
      loop.input.forward(all, x, copies, p.bias, inputs, false);
      for (Index step = steps.begin; step < steps.end; ++step) {
        const Range now = loop.visits.during(band, {step, step + 1});
        advance(now, inputs + (now.begin - all.begin) * r.width(), step);
        if (p.y) write_outputs(step);
      }
    }
    loop.write_states(rows, h, p.h);
    loop.write_states(rows, c, p.c);
  }

  float* history(Index part, Index visit, Index width) const {
    return p.history ? p.history + part + visit * width : spare;
  }

  void advance(Range now, const float* input, Index step) const {
    const auto multiply = [&](const Share& share, Index part, const float* states,
                              const float* bias, float* to, bool zero) {
      const auto state = [&](Visit v) { return states + (v.row - rows.begin) * loop.stride; };
      const Stretch kept{history(0, now.begin, r.kept()), p.history ? now.size() * r.kept() : 0};
      float* copies = history(part, now.begin, share.copied());
      share.forward(now, state, copies, bias, to, step % 2, kept, zero);
    };
    const float* bias = p.bias && r.cell == Cell::gru ? p.bias + r.width() : nullptr;
    multiply(loop.state, loop.states_at(), h, bias, sums, step == 0 && !p.first_h);
    if (loop.resets_before) {
      apply(Cell::reset, now, input);
      multiply(loop.candidate, loop.candidates_at(), c, nullptr, candidates, false);
    }
    apply(r.cell, now, input);
  }

  void apply(Cell cell, Range now, const float* input) const {
    const auto function = loop.function<CellRow>(cell);
    const float* third = loop.resets_before ? candidates : sums;
    for (Index visit = now.begin, at = 0; visit < now.end; ++visit, at += r.width()) {
      const Index own = (loop.visits[visit].row - rows.begin) * loop.stride;
      float* kept = p.history ? history(0, visit, r.kept()) : nullptr;
      function({input + at, sums + at, third + at, h + own, c + own, kept}, r.units, r.activation);
    }
  }

  void write_outputs(Index step) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      float* y = p.y + (row * r.steps + step) * r.units;
      if (loop.is_zeroed(row, step)) {
        std::fill_n(y, r.units, 0.0f);
      } else {
        std::copy_n(h + (row - rows.begin) * loop.stride, r.units, y);
      }
    }
  }
};

void recurrent(const Recurrence& r, const RecurrentPass& p) {
  const Visits visits(r);
  const Index width = r.width(), height = visits.height, most = height * visits.span;
  const StepWeights kernel(r, {r.kernel, width, 1}, r.features, width);
  const StepWeights recurrent_kernel(r, {r.recurrent_kernel, width, 1}, r.units, width);
  const Loop loop(r, visits, kernel.panels, recurrent_kernel.panels);
  const Index copies = std::max(most * loop.input.copied(), height * loop.state.copied());
  const Index states = height * loop.stride, sums = height * width;
  const Workspaces<6> work(visits.threads,
                           {states, states, most * width, sums, loop.resets_before * sums,
                            p.history ? 0 : copies});
  parallel_tasks(visits.bands, visits.threads, [&](Index band, int seat) {
    const auto own = [&](int array) { return work.get(seat, array); };
    ForwardBand{loop, p, band, own(0), own(1), own(2), own(3), own(4), own(5)}.run();
  });
  if (!p.history) return;
  std::fill(p.history + visits.count() * r.history_width(), p.history + r.history_size(), 0.0f);
}

// One band of sequences on its way back. It fills its visits' rows of `dinputs` and `dsums`.
struct BackwardBand {
  const Loop& loop;
  const RecurrentGradients& p;
  Index band;
  float *dinputs, *dsums, *dh, *dc, *scratch;
  const Recurrence& r = loop.r;
  const Range rows = loop.visits.rows(band);

  void run() const {
    loop.read_states(rows, p.dh, dh);
    loop.read_states(rows, p.dc, dc);
    const Index sequence = r.steps * r.features;
    if (p.dx) std::fill_n(p.dx + rows.begin * sequence, rows.size() * sequence, 0.0f);
    const auto dx = [&](Visit v) { return p.dx + v.row * sequence + v.time * r.features; };
    for (Index end = r.steps; end > 0; end -= loop.visits.span) {
      const Range steps{std::max<Index>(end - loop.visits.span, 0), end};
      for (Index step = end - 1; step >= steps.begin; --step) {
        if (p.dy) add_outputs(step);
        retreat(loop.visits.during(band, {step, step + 1}), step);
      }
      if (!p.dx) continue;
      const Range next = before(steps.begin);
      loop.input.backward(loop.visits.during(band, steps), dinputs, dx, scratch, false,
                          {dinputs + next.begin * r.width(), next.size() * r.width()});
    }
    loop.write_states(rows, dh, p.dfirst_h);
    loop.write_states(rows, dc, p.dfirst_c);
  }

  // The visits of the step before this one, if there is one.
  Range before(Index step) const {
    return loop.visits.during(band, {std::max<Index>(step - 1, 0), step});
  }

  void add_outputs(Index step) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (loop.is_zeroed(row, step)) continue;
      const float* dy = p.dy + (row * r.steps + step) * r.units;
      float* sum = dh + (row - rows.begin) * loop.stride;
      for_vectors({0, r.units}, [=](Index j, auto lanes) { add_to(sum + j, load(dy + j, lanes)); });
    }
  }

  void retreat(Range now, Index step) const {
    const Range next = before(step);
    const Stretch kept{p.history + next.begin * r.kept(), next.size() * r.kept()};
    const auto multiply = [&](const Share& share, float* to) {
      const auto state = [&](Visit v) { return to + (v.row - rows.begin) * loop.stride; };
      share.backward(now, dsums, state, scratch, step % 2, kept);
    };
    apply(r.cell, now);
    if (loop.resets_before) {
      multiply(loop.candidate, dc);
      apply(Cell::reset, now);
    }
    if (step > 0 || p.dfirst_h) multiply(loop.state, dh);
  }

  void apply(Cell cell, Range now) const {
    const auto function = loop.function<CellRowBackward>(cell);
    for (Index visit = now.begin; visit < now.end; ++visit) {
      const Index own = (loop.visits[visit].row - rows.begin) * loop.stride, at = visit * r.width();
      function({p.history + visit * r.kept(), dh + own, dc + own, dinputs + at, dsums + at},
               r.units, r.activation);
    }
  }
};

// One product over all visits, or one for each gate if the gates have different factors.
void weight_gradients(const Loop& loop, const RecurrentGradients& p, const float* dinputs,
                      const float* dsums) {
  const Recurrence& r = loop.r;
  const Index width = r.width(), count = loop.visits.count();
  const bool alike = loop.input.groups() + loop.state.groups() + loop.candidate.groups() == 2;
  const float one = 1;
  const auto bias = [&](Index row) {
    return p.dbias ? Factor{&one, 0, 1, p.dbias + row * width} : Factor{};
  };
  for (Index gate = 0; gate < (alike ? 1 : r.gates()); ++gate) {
    const Range columns{gate * r.units, alike ? width : (gate + 1) * r.units};
    const Factor input = loop.input.factor(gate, p.history + loop.inputs_at(), p.dkernel);
    const Factor state =
        loop.resets_before && gate == 2
            ? loop.candidate.factor(gate, p.history + loop.candidates_at(), p.drecurrent_kernel)
            : loop.state.factor(gate, p.history + loop.states_at(), p.drecurrent_kernel);
    if (r.cell == Cell::gru) {
      WeightGradients{{input, bias(0)}, dinputs, count, width}.fill(columns);
      WeightGradients{{state, bias(1)}, dsums, count, width}.fill(columns);
    } else {
      WeightGradients{{input, state, bias(0)}, dinputs, count, width}.fill(columns);
    }
  }
}

void recurrent_backward(const Recurrence& r, const RecurrentGradients& p) {
  const Visits visits(r);
  const Index width = r.width(), height = visits.height;
  const StepWeights kernel(r, {r.kernel, 1, width}, width, r.features, p.dx);
  const StepWeights recurrent_kernel(r, {r.recurrent_kernel, 1, width}, width, r.units);
  const Loop loop(r, visits, kernel.panels, recurrent_kernel.panels);
  const bool apart = r.cell == Cell::gru;
  // Sized for all steps, so that batches with different masks can use the same block.
  const Index size = checked_product({r.batch, r.steps, width});
  const Buffer gates(checked_product({1 + apart, size}) + width);
  float *dinputs = gates.data(), *dsums = dinputs + apart * size;
  const Index products = std::max(visits.span * round_up(r.features, kLanes), loop.stride);
  const Workspaces<3> work(visits.threads,
                           {height * loop.stride, height * loop.stride, height * products});
  parallel_tasks(visits.bands, visits.threads, [&](Index band, int seat) {
    const auto own = [&](int array) { return work.get(seat, array); };
    BackwardBand{loop, p, band, dinputs, dsums, own(0), own(1), own(2)}.run();
  });
  weight_gradients(loop, p, dinputs, dsums);
}
