// The order in which a recurrence visits its steps, and the products that it takes over them.
#pragma once

struct Visit {
  Index row, time;
};

// The sequences are cut into bands, each of which one task takes through all the steps. Visits are
// numbered band by band and then step by step, so those of any few steps are consecutive rows of a
// matrix. A masked step has no visit, and so costs nothing and cannot spread a NaN.
class Visits {
 public:
  explicit Visits(const Recurrence& r) : batch_(r.batch), steps_(r.steps) {
    threads = threads_for(r.work());
    // With few rows the time goes on reading the weights, so the threads share those out instead.
    const Index weights = r.units * r.width();
    const Index few = threads * (weights > 32 * kPanelBlockFloats ? 2 * kTileRows : 2);
    shares_weights = r.batch < few && threads_for(weights * kStepWork) > 1;
    const Index fitting = round_up(divide_up(r.batch, kBandRows), threads);
    bands = shares_weights ? 1 : std::min(r.batch, fitting);
    threads = int(std::min<Index>(threads, bands));
    height = divide_up(r.batch, bands);
    span = std::clamp<Index>(kBandRows / height, 1, std::max<Index>(r.steps, 1));
    list_.reserve(checked_product({r.batch, r.steps}));
    starts_.reserve(bands * r.steps + 1);
    for (Index band = 0; band < bands; ++band) add(r, rows(band));
    starts_.push_back(count());
  }

  Index count() const { return Index(list_.size()); }
  Visit operator[](Index visit) const { return list_[visit]; }
  Range rows(Index band) const { return piece(batch_, band, bands); }
  Range during(Index band, Range steps) const {
    return {starts_[band * steps_ + steps.begin], starts_[band * steps_ + steps.end]};
  }

  // The work in reading one weight. Threads meet after each step's product, so this is low enough
  // that they share only weights which would crowd one core's second-level cache.
  static constexpr double kStepWork = 0.3;

  int threads;
  bool shares_weights;
  Index bands;
  Index height;  // the most rows in a band
  Index span;    // how many steps have their inputs multiplied at once

 private:
  static constexpr Index kBandRows = 96;

  void add(const Recurrence& r, Range rows) {
    for (Index step = 0; step < r.steps; ++step) {
      starts_.push_back(count());
      const Index time = r.backwards ? r.steps - 1 - step : step;
      for (Index row = rows.begin; row < rows.end; ++row) {
        if (!r.mask || r.mask[row * r.steps + time] != 0) list_.push_back({row, time});
      }
    }
  }

  Index batch_, steps_;
  std::vector<Visit> list_;
  std::vector<Index> starts_;
};

// A weight matrix as panels, for all the steps of a pass.
class StepWeights {
 public:
  StepWeights(const Recurrence& r, Matrix source, Index rows, Index columns, bool needed = true)
      : buffer_(!needed || r.packed || in_place(r, source, columns)
                    ? 0
                    : PackedPanels::floats(rows, columns)),
        panels(r.packed ? packed_panels(source.data, rows, columns)
                        : Panels{source.data, columns, source.row_step, kPanelWidth}) {
    if (!buffer_.data()) return;
    const PackedPanels packed(buffer_.data(), rows, columns);
    packed.fill_in_parallel(rows, source);
    panels = packed.panels();
  }

 private:
  static bool in_place(const Recurrence& r, Matrix source, Index columns) {
    const bool seldom_read = r.steps * divide_up(r.batch, kTileRows) <= 2;
    return seldom_read && source.column_step == 1 && columns % kLanes == 0;
  }

  Buffer buffer_;

 public:
  Panels panels;
};

struct Stretch {
  const float* data;
  Index size;
};

// c = a @ b + bias, over some columns of b, which begin at a multiple of kPanelWidth.
struct StepProduct {
  Index rows, depth;
  const float* a;
  Index a_step;
  Panels b;
  Range columns;
  const float* bias;
  float* c;
  Index c_step;
  Stretch wanted = {};  // what the thread will use after the product

  // Weights that overflow a cache should be read in `reverse` every other time, which begins with
  // those that it still holds.
  void run(bool shared, bool reverse) const {
    if (rows == 0) return;
    const double work = Visits::kStepWork + kMultiplyAddWork * (rows - 1);
    const int threads = shared ? threads_for(work * depth * columns.size()) : 1;
    if (threads == 1) return run_on(columns, reverse);
    // A single row is fastest on eight vectors at a time.
    const Index unit = rows == 1 ? 8 * kLanes : kPanelWidth;
    parallel_tasks(threads, threads, [=, *this](Index task, int) {
      const Range share = piece(columns.size(), task, threads, unit);
      run_on({columns.begin + share.begin, columns.begin + share.end}, reverse);
    });
  }

  void run_on(Range share, bool reverse) const {
    const Index blocks = divide_up(share.size(), kColumnBlock);
    const Index passes = rows <= kTileRows ? 1 : depth_passes(depth);
    // Two tiles of four rows are faster than one of six and one of two.
    const Index early = (rows - 1) % kTileRows < 2 ? rows - 5 : -1;
    const auto columns_of = [&](Index block) {
      const Index first = share.begin + (reverse ? blocks - 1 - block : block) * kColumnBlock;
      return Range{first, std::min(first + kColumnBlock, share.end)};
    };
    for (Index block = 0; block < blocks; ++block) {
      const Range own = columns_of(block);
      for (Index pass = 0; pass < passes; ++pass) {
        const Range part = passes == 1 ? Range{0, depth} : piece(depth, pass, passes);
        Lookahead lookahead(rows, part.size(), own.size());
        if (rows > kTileRows) {
          const Index turn = block * passes + pass, next = turn + 1;
          if (next < blocks * passes) {
            lookahead.add(b.slice(columns_of(next / passes)), piece(depth, next % passes, passes));
          }
          const Range portion = piece(wanted.size, turn, blocks * passes);
          lookahead.add(wanted.data + portion.begin, portion.size());
        }
        const Run run{part.begin, part.begin, part.size()};
        const Finish finish{bias && pass == 0 ? bias + own.begin : nullptr, pass > 0};
        Product product({&run, 1, 1}, b.slice(own), finish, &lookahead);
        for (Index row = 0; row < rows; ++row) {
          product.add_row(a + row * a_step, c + row * c_step + own.begin);
          if (row == early) product.flush();
        }
        product.flush();
      }
    }
  }
};

// What a weight matrix multiplied: `size` floats for each visit, which lie `step` apart.
struct Factor {
  const float* data;
  Index step, size;
  float* dweights;
};

// The share that the input, or the state, has in some gates: (operand * noise) @ weights. Gates
// that have their own factors are separate groups.
class Share {
 public:
  // `weights` has a column for each gate, or in a backward pass a row.
  Share(const Recurrence& r, const Visits& visits, Panels weights, Index depth, Range gates,
        Noise noise)
      : r_(r), visits_(visits), weights_(weights), depth_(depth), gates_(gates), noise_(noise) {}

  Index groups() const { return gates_.size() == 0 ? 0 : noise_.count > 1 ? gates_.size() : 1; }
  // How many floats `forward` copies for each visit.
  Index copied() const { return groups() * depth_; }

  // Reads operand(visit) into `copies`, and fills a row of `sums` for each visit. An operand that
  // is known to be `zero` is not multiplied.
  template <class Operand>
  void forward(Range range, const Operand& operand, float* copies, const float* bias, float* sums,
               bool reverse, Stretch wanted = {}, bool zero = false) const {
    const Index step = copied(), depth = zero ? 0 : depth_;
    // A group begins on a panel's edge, and so may spoil the sums of those before it.
    for (Index group = groups() - 1; group >= 0; --group) {
      for (Index i = 0; i < range.size(); ++i) {
        const Visit visit = visits_[range.begin + i];
        const float *from = operand(visit), *scale = factors(group, visit.row);
        float* to = copies + i * step + group * depth_;
        if (scale) {
          for (Index j = 0; j < depth_; ++j) to[j] = from[j] * scale[j];
        } else {
          std::copy_n(from, depth_, to);
        }
      }
      const Range own = columns(group), wider{own.begin / kPanelWidth * kPanelWidth, own.end};
      StepProduct{range.size(), depth, copies + group * depth_, step, weights_, wider, bias, sums,
                  r_.width(), wanted}
          .run(visits_.shares_weights, reverse);
    }
  }

  // Adds the operand's gradient to target(visit). `dsums` has a row for every visit of the pass.
  template <class Target>
  void backward(Range range, const float* dsums, const Target& target, float* scratch,
                bool reverse, Stretch wanted = {}) const {
    // The product is padded to whole vectors, which the weights are too.
    const Index padded = round_up(depth_, kLanes), width = r_.width();
    for (Index group = 0; group < groups(); ++group) {
      const Range own = columns(group);
      StepProduct{range.size(), own.size(), dsums + range.begin * width + own.begin, width,
                  weights_.from_row(own.begin), {0, padded}, nullptr, scratch, padded, wanted}
          .run(visits_.shares_weights, reverse);
      for (Index i = 0; i < range.size(); ++i) {
        const Visit visit = visits_[range.begin + i];
        const float *from = scratch + i * padded, *scale = factors(group, visit.row);
        float* to = target(visit);
        for_vectors({0, depth_}, [=](Index j, auto lanes) {
          const Vector part = scale ? load(from + j) * load(scale + j, lanes) : load(from + j);
          store(to + j, load(to + j, lanes) + part, lanes);
        });
      }
    }
  }

  // What multiplies the weights of a gate, among the `copies` of all visits.
  Factor factor(Index gate, const float* copies, float* dweights) const {
    const Index group = noise_.count > 1 ? gate - gates_.begin : 0;
    return {copies + group * depth_, copied(), dweights ? depth_ : 0, dweights};
  }

 private:
  Range columns(Index group) const {
    const Index first = gates_.begin + group;
    return {first * r_.units, (noise_.count > 1 ? first + 1 : gates_.end) * r_.units};
  }

  const float* factors(Index group, Index row) const {
    if (noise_.count == 0) return nullptr;
    const Index set = noise_.count > 1 ? gates_.begin + group : 0;
    return noise_.factors + (set * r_.batch + row) * depth_;
  }

  const Recurrence& r_;
  const Visits& visits_;
  Panels weights_;
  Index depth_;
  Range gates_;
  Noise noise_;
};
