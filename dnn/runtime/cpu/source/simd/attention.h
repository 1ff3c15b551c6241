// Attention, a tile of scores at a time. No pass holds more of them than that.
#pragma once

// Some positions of one head, where they lie in an array of (batch, positions, heads, depth).
struct HeadRows {
  Index offset, step, count, depth;

  Matrix in(const float* array) const { return {array + offset, step, 1}; }

  Panels packed(const float* array, float* scratch) const {
    return panels_of(in(array), count, depth, false, scratch);
  }

  // With a column for each position, and zeros up to a whole vector.
  Panels transposed(const float* array, float factor, float* scratch) const {
    const PackedPanels packed(scratch, depth, count);
    packed.fill({0, depth}, {array + offset, 1, step});
    Panels panels = packed.panels();
    panels.columns = round_up(count, kLanes);
    if (factor != 1) scale_row(scratch, PackedPanels::floats(depth, count), factor);
    return panels;
  }

  // A head's rows lie too far apart for the processor to see them coming.
  DNN_INLINE void expect(const float* array, Index row) const {
    const Index ahead = offset + (row + 2 * kTileRows) * step;
    for (Index j = ahead; j < ahead + depth; j += kCacheLine) prefetch(array, j);
  }

  // Fills a tile with the products of these rows and `columns`.
  void score(const float* array, Panels columns, float* tile) const {
    const Run run{0, 0, depth};
    Product product({&run, 1, 1}, columns, {});
    for (Index i = 0; i < count; ++i) {
      expect(array, i);
      product.add_row(array + offset + i * step, tile + i * kSide);
    }
    product.flush();
  }

  // Writes or adds weights[count, length] @ b to these rows.
  void receive(float* array, Matrix weights, Index length, Panels b, bool adds) const {
    const Run run{0, 0, length};
    Product product({&run, 1, weights.column_step}, b, {nullptr, adds});
    for (Index i = 0; i < count; ++i) {
      expect(array, i);
      product.add_row(weights.from(i, 0).data, array + offset + i * step);
    }
    product.flush();
  }

  void clear(float* array) const {
    for (Index i = 0; i < count; ++i) std::fill_n(array + offset + i * step, depth, 0.0f);
  }

  void scale(float* array, const float* factors) const {
    for (Index i = 0; i < count; ++i) scale_row(array + offset + i * step, depth, factors[i]);
  }
};

HeadRows target_rows(const Attention& p, const Place& at, Index depth) {
  const Index row = (at.sample * p.targets + at.targets.begin) * p.heads + at.head;
  return {row * depth, p.heads * depth, at.targets.size(), depth};
}

HeadRows source_rows(const Attention& p, const Place& at, Index depth) {
  const Index group = at.head / (p.heads / p.groups);
  const Index row = (at.sample * p.sources + at.sources.begin) * p.groups + group;
  return {row * depth, p.groups * depth, at.sources.size(), depth};
}

// Where a target's largest logit is among the statistics. The inverse of its total is next.
Index statistics_at(const Attention& p, const Place& at) {
  return 2 * ((at.sample * p.heads + at.head) * p.targets + at.targets.begin);
}

Range side_from(Index begin, Index size) { return {begin, std::min(begin + kSide, size)}; }

// Calls body(sight) with `at` on each tile of its targets in which something is seen.
template <class Body>
DNN_INLINE void for_seen_tiles(const Attention& p, Place& at, const Body& body) {
  const Index first = std::max<Index>(0, at.targets.begin - p.behind) / kSide * kSide;
  const Index end = std::min(p.sources, at.targets.end + p.ahead);
  for (Index begin = first; begin < end; begin += kSide) {
    at.sources = side_from(begin, p.sources);
    const Sight sight(p, at);
    if (!sight.empty()) body(sight);
  }
}

// Gives hidden sources a logit whose exponential is zero.
void hide(const Sight& sight, const Place& at, float* tile) {
  if (sight.full()) return;
  const Vector hidden = broadcast(-std::numeric_limits<float>::infinity());
  for (Index t = 0; t < at.targets.size(); t += kLanes) {
    for (Index s = 0; s < at.sources.size(); ++s) {
      float* logits = tile + s * kSide + t;
      store(logits, sight.sees(t, s) ? load(logits) : hidden);
    }
  }
}

// Room for each thread's tiles, and for its packed operands.
class AttentionScratch {
 public:
  AttentionScratch(const Attention& p, int threads, Index parts)
      : part_(checked_product({kSide, round_up(std::max({p.depth, p.value_depth, kSide}), kSide)})),
        parts_(parts),
        buffer_(checked_product({threads, parts, part_})) {}

  float* part(int seat, Index number) const {
    return buffer_.data() + (seat * parts_ + number) * part_;
  }

 private:
  Index part_, parts_;
  Buffer buffer_;
};

// The softmax of some targets, while their sources go by.
struct RunningSoftmax {
  float peaks[kSide], totals[kSide] = {}, factors[kSide];
  float sighted[kSide] = {};  // 1 for a target that has seen a source

  RunningSoftmax() { std::fill_n(peaks, kSide, std::numeric_limits<float>::lowest()); }

  // Turns logits into weights, and sets `factors` to what the earlier ones must shrink by.
  void take(const Attention& p, const Place& at, const Sight& sight, float* tile) {
    const Index count = at.sources.size();
    for (Index t = 0; t < at.targets.size(); t += kLanes) {
      float* column = tile + t;
      const Vector before = load(peaks + t);
      Vector peak = before, total{};
      for (Index s = 0; s < count; ++s) peak = Larger()(peak, load(column + s * kSide));
      for (Index s = 0; s < count; ++s) {
        const Vector term = exp_of_negative(load(column + s * kSide) - peak);
        store(column + s * kSide, term);
        total += term;
      }
      const Vector factor = exp_of_negative(before - peak);
      store(peaks + t, peak);
      store(factors + t, factor);
      store(totals + t, load(totals + t) * factor + total);
      store(sighted + t, sight.sees_any(t) ? broadcast(1) : load(sighted + t));
      if (!p.drops) continue;
      const Draws draws(p, at, t);
      for (Index s = 0; s < count; ++s) {
        store(column + s * kSide, load(column + s * kSide) * draws.factor(s));
      }
    }
  }

  // Sets `factors` to the inverses of the totals.
  void finish() {
    for (Index t = 0; t < kSide; t += kLanes) {
      store(factors + t, load(sighted + t) != 0.0f ? 1.0f / load(totals + t) : Vector{});
    }
  }
};

void attend(const Attention& p, Place at, const AttentionScratch& scratch, int seat, float* y,
            float* statistics) {
  float* tile = scratch.part(seat, 0);
  const Panels queries =
      target_rows(p, at, p.depth).transposed(p.q, p.scale, scratch.part(seat, 1));
  const HeadRows outputs = target_rows(p, at, p.value_depth);
  RunningSoftmax softmax;
  bool begun = false;
  for_seen_tiles(p, at, [&](const Sight& sight) {
    source_rows(p, at, p.depth).score(p.k, queries, tile);
    hide(sight, at, tile);
    softmax.take(p, at, sight, tile);
    if (begun) outputs.scale(y, softmax.factors);
    const Panels values = source_rows(p, at, p.value_depth).packed(p.v, scratch.part(seat, 2));
    outputs.receive(y, {tile, 1, kSide}, at.sources.size(), values, begun);
    begun = true;
  });
  softmax.finish();
  begun ? outputs.scale(y, softmax.factors) : outputs.clear(y);
  float* pairs = statistics + statistics_at(p, at);
  for (Index t = 0; t < outputs.count; ++t) {
    pairs[2 * t] = softmax.peaks[t];
    pairs[2 * t + 1] = softmax.factors[t];
  }
}

void attention(const Attention& p, float* y, float* statistics) {
  const int threads = threads_for(p.work());
  const AttentionScratch scratch(p, threads, 3);
  const Index sides = divide_up(p.targets, kSide);
  parallel_tasks(p.batch * p.heads * sides, threads, [&](Index task, int seat) {
    const Index head = task / sides;
    const Place at{head / p.heads, head % p.heads, side_from(task % sides * kSide, p.targets), {}};
    attend(p, at, scratch, seat, y, statistics);
  });
}

// What the gradient of a softmax needs to know of some targets.
struct SettledSoftmax {
  float peaks[kSide] = {}, inverses[kSide] = {}, expected[kSide] = {};

  SettledSoftmax(const Attention& p, const AttentionBackward& g, const Place& at) {
    const float* pairs = g.statistics + statistics_at(p, at);
    const HeadRows rows = target_rows(p, at, p.value_depth);
    for (Index t = 0; t < rows.count; ++t) {
      peaks[t] = pairs[2 * t];
      inverses[t] = pairs[2 * t + 1];
      const float *y = rows.in(g.y).from(t, 0).data, *dy = rows.in(g.dy).from(t, 0).data;
      expected[t] = row_sum(rows.depth, [=](Index j, auto lanes) {
        return load(y + j, lanes) * load(dy + j, lanes);
      });
    }
  }

  // Turns logits into weights, and the gradients of the weights into those of q . k.
  void take(const Attention& p, const Place& at, float* tile, float* slopes) const {
    for (Index t = 0; t < at.targets.size(); t += kLanes) {
      const Vector peak = load(peaks + t), inverse = load(inverses + t), mean = load(expected + t);
      const auto each = [=, scale = p.scale, count = at.sources.size()](const auto& factor_of) {
        for (Index s = 0, i = t; s < count; ++s, i += kSide) {
          const Vector weight = exp_of_negative(load(tile + i) - peak) * inverse;
          const auto factor = factor_of(s);
          store(tile + i, weight * factor);
          store(slopes + i, softmax_backward(weight, load(slopes + i) * factor, mean) * scale);
        }
      };
      if (p.drops) {
        each([draws = Draws(p, at, t)](Index s) { return draws.factor(s); });
      } else {
        each([](Index) { return 1.0f; });
      }
    }
  }
};

// Writes dq for some targets, and adds their share to dk and dv.
void attend_backward(const Attention& p, const AttentionBackward& g, Place at,
                     const AttentionScratch& scratch, int seat) {
  const auto part = [&](Index number) { return scratch.part(seat, number); };
  float *tile = part(0), *slopes = part(1);
  const HeadRows queries = target_rows(p, at, p.depth), outputs = target_rows(p, at, p.value_depth);
  const Panels q_columns = queries.transposed(p.q, p.scale, part(2));
  const Panels dy_columns = outputs.transposed(g.dy, 1, part(3));
  const Panels q = queries.packed(p.q, part(4)), dy = outputs.packed(g.dy, part(5));
  const SettledSoftmax softmax(p, g, at);
  bool begun = false;
  for_seen_tiles(p, at, [&](const Sight& sight) {
    const HeadRows keys = source_rows(p, at, p.depth), values = source_rows(p, at, p.value_depth);
    keys.score(p.k, q_columns, tile);
    hide(sight, at, tile);
    values.score(p.v, dy_columns, slopes);
    softmax.take(p, at, tile, slopes);
    values.receive(g.dv, {tile, kSide, 1}, queries.count, dy, true);
    keys.receive(g.dk, {slopes, kSide, 1}, queries.count, q, true);
    queries.receive(g.dq, {slopes, 1, kSide}, keys.count, keys.packed(p.k, part(6)), begun);
    begun = true;
  });
  if (!begun) queries.clear(g.dq);
}

// A task takes all that adds to one head of dk and dv, so the order of no sum depends on threads.
void attention_backward(const Attention& p, const AttentionBackward& g) {
  const int threads = threads_for(2.5 * p.work());
  const AttentionScratch scratch(p, threads, 7);
  const Index sharers = p.heads / p.groups;
  parallel_tasks(p.batch * p.groups, threads, [&](Index task, int seat) {
    Place at{task / p.groups, task % p.groups * sharers, {}, {0, p.sources}};
    source_rows(p, at, p.depth).clear(g.dk);
    source_rows(p, at, p.value_depth).clear(g.dv);
    for (const Index end = at.head + sharers; at.head < end; ++at.head) {
      for (Index begin = 0; begin < p.targets; begin += kSide) {
        at.targets = side_from(begin, p.targets);
        attend_backward(p, g, at, scratch, seat);
      }
    }
  });
}
