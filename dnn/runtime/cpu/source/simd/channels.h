// Loops and sums over a channels-last table, at full vector width for any number of channels.
#pragma once

// Calls body(i) for whole vectors that cover [0, size), which is at least one vector. The last may
// overlap the one before it, so the body must not add to what it writes.
template <class Body>
DNN_INLINE void for_whole_vectors(Index size, const Body& body) {
  for (Index i = 0; i < size; i += kLanes) body(std::min(i, size - kLanes));
}

// The same for any size, with body(i, lanes).
template <class Body>
DNN_INLINE void for_overlapping_vectors(Index size, const Body& body) {
  if (size < kLanes) return body(0, size);
  for_whole_vectors(size, [&](Index i) { body(i, Whole{}); });
}

struct VectorPair {
  Vector first, second;
};

// Reads several rows of a narrow table as one line, which is a whole number of vectors. Position
// j of a line belongs to channel j % channels. The last line may be short.
struct Lines {
  Table table;
  Index width, count;

  explicit Lines(Table table) : table(table) {
    constexpr Index kMinWidth = 64;
    const Index channels = std::max<Index>(table.channels, 1);
    const Index whole = kLanes / std::gcd<Index>(channels, kLanes);
    const bool wide = channels >= 4 * kMinWidth;
    width = channels * (wide ? 1 : round_up(divide_up(kMinWidth, channels), whole));
    count = divide_up(table.size(), width);
  }

  // With a given width, which is a multiple of the channels.
  Lines(Table table, Index width)
      : table(table), width(width), count(divide_up(table.size(), width)) {}

  Index length(Index line) const { return std::min(width, table.size() - line * width); }

  // Fills a line with value(channel).
  template <class Value>
  void spread(float* line, const Value& value) const {
    for (Index channel = 0; channel < table.channels; ++channel) line[channel] = value(channel);
    for (Index j = table.channels; j < width; ++j) line[j] = line[j - table.channels];
  }

  // Calls body(i, j, lanes) for the vector at flat index i, which is position j of its line.
  template <class Body>
  __attribute__((flatten)) void each(Range lines, const Body body) const {
    for (Index line = lines.begin; line < lines.end; ++line) {
      const Index start = line * width;
      for_vectors({0, length(line)}, [&](Index j, auto lanes) { body(start + j, j, lanes); });
    }
  }

  // Adds the two vectors of term(i, j, lanes) to position j of `first` and `second`. Several lines
  // are summed in registers first.
  template <class Term>
  __attribute__((flatten)) void add_each(Range lines, float* first, float* second,
                                         const Term term) const {
    const Index step = width;
    const auto add = [=](Index line, Index length, auto count) {
      for_vectors({0, length}, [&](Index j, auto lanes) {
        Vector one = load(first + j), two = load(second + j);
        DNN_UNROLL for (int k = 0; k < decltype(count)::value; ++k) {
          const VectorPair terms = term((line + k) * step + j, j, lanes);
          one += terms.first, two += terms.second;
        }
        store(first + j, one), store(second + j, two);
      });
    };
    Index line = lines.begin;
    for (; line + 4 <= lines.end && length(line + 3) == step; line += 4) {
      add(line, step, std::integral_constant<int, 4>());
    }
    for (; line < lines.end; ++line) add(line, length(line), std::integral_constant<int, 1>());
  }

  template <class Body>
  void parallel_each(const Body& body) const {
    parallel_ranges(count, 1, table.size(), [&](Range lines) { each(lines, body); });
  }
};

// Sums over this many lines are taken in float32, and those sums are added in double precision.
constexpr Index kLinesPerBlock = 64;

// Two sums for each position of a line or for each channel.
template <class Number>
struct SumPair {
  Number *first, *second;
};

// Two sums for each channel, added in an order that depends only on the shape and thread count.
class ChannelSums {
 public:
  // add_block(lines, block, totals) sums a few lines into `block`, which starts at zero and is
  // padded to whole vectors, and then adds that to `totals`.
  template <class AddBlock>
  ChannelSums(const Lines& lines, const AddBlock& add_block)
      : channels_(lines.table.channels), sums_(2 * channels_) {
    const int threads = threads_for(2.0 * lines.table.size());
    const Index parts = std::min(pieces_for(threads), divide_up(lines.count, kLinesPerBlock));
    const Index width = round_up(lines.width, kCacheLine);
    std::vector<double> totals(parts * 2 * width);
    const Buffer blocks(threads * 2 * width);
    parallel_tasks(parts, threads, [&](Index part, int seat) {
      float* block = blocks.data() + seat * 2 * width;
      double* total = totals.data() + part * 2 * width;
      const Range share = piece(lines.count, part, parts);
      for (Index line = share.begin; line < share.end; line += kLinesPerBlock) {
        std::fill_n(block, 2 * width, 0.0f);
        add_block(Range{line, std::min(line + kLinesPerBlock, share.end)},
                  SumPair<float>{block, block + width}, SumPair<double>{total, total + width});
      }
    });
    for (Index half = 0; half < 2 * parts; ++half) {
      double* sums = sums_.data() + half % 2 * channels_;
      for (Index j = 0; j < lines.width; j += channels_) {
        for (Index c = 0; c < channels_; ++c) sums[c] += totals[half * width + j + c];
      }
    }
  }

  double first(Index channel) const { return sums_[channel]; }
  double second(Index channel) const { return sums_[channels_ + channel]; }

 private:
  Index channels_;
  std::vector<double> sums_;
};

DNN_INLINE void add_to(float* sum, Vector x) { store(sum, load(sum) + x); }

DNN_INLINE void add_to(double* totals, const float* block, Index width) {
  for (Index j = 0; j < width; ++j) totals[j] += block[j];
}

// The gradient of an affine layer's output before its activation. Making one also fills in dbias,
// in the same pass.
class PreActivationGradient {
 public:
  PreActivationGradient(Table table, const AffineBackward& p)
      : buffer_(p.activation.kind == Activation::linear ? 0 : table.size()),
        data_(buffer_.data() ? buffer_.data() : p.dy) {
    float* dz = buffer_.data();
    if (!p.dbias) {
      if (dz) activate_backward(table.size(), p.y, p.dy, p.activation, dz);
      return;
    }
    const Lines lines(table);
    const ChannelSums sums(lines, [&](Range range, SumPair<float> block, SumPair<double> totals) {
      fully_specialised(p.activation, [&](auto chosen) {
        lines.add_each(range, block.first, block.second, [=](Index i, Index, auto lanes) {
          Vector slope = load(p.dy + i, lanes);
          if (chosen().kind != Activation::linear) {
            slope = activated_backward(load(p.y + i, lanes), slope, chosen());
            stream(dz + i, slope, lanes);
          }
          return VectorPair{slope, {}};
        });
      });
      add_to(totals.first, block.first, lines.width);
    });
    for (Index c = 0; c < table.channels; ++c) p.dbias[c] = float(sums.first(c));
  }

  const float* data() const { return data_; }

 private:
  Buffer buffer_;
  const float* data_;
};
