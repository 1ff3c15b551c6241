// The gradients of a recurrence's weights, as products over all its visits.
#pragma once

// Some columns of the gradients of several weights, which share each read of `dsums`.
struct WeightGradients {
  std::initializer_list<Factor> factors;
  const float* dsums;
  Index visits, width;

  void fill(Range columns) const {
    Index rows = 0;
    for (const Factor& factor : factors) rows += factor.size;
    if (rows == 0) return;
    const int threads = threads_for((1 + kMultiplyAddWork * rows) * visits * columns.size());
    const Buffer scratch(threads * kPanelBlockFloats);
    const bool deep = columns.size() == width && visits >= 2 * kDepthBlock * threads &&
                      rows * width <= 2 * kResidentFloats;
    if (deep) return fill_in_layers(rows, threads, scratch.data());
    const Index even = round_up(divide_up(columns.size(), kColumnBlock), threads);
    const Index column_parts = std::min(even, divide_up(columns.size(), kPanelWidth));
    const Index row_parts = divide_up(threads, column_parts);
    // Panels whose size is a power of two would compete for the same sets of the cache.
    const Index passes = std::max<Index>(1, divide_up(visits, kDepthBlock - 1));
    parallel_tasks(row_parts * column_parts, threads, [&](Index task, int seat) {
      const Range own = piece(columns.size(), task % column_parts, column_parts, kPanelWidth);
      const Block block{{columns.begin + own.begin, columns.begin + own.end}, task / column_parts,
                        row_parts, scratch.data() + seat * kPanelBlockFloats};
      for (Index pass = 0; pass < passes; ++pass) {
        add_pass(block, piece(visits, pass, passes), pass > 0);
      }
    });
  }

  // Some columns of one of `parts` pieces of each factor's rows.
  struct Block {
    Range columns;
    Index part, parts;
    float* scratch;
    float* layer = nullptr;  // if given, takes the factors' results, one after another
  };

  // Each thread sums over its own visits, as in multiply_in_layers.
  void fill_in_layers(Index rows, int threads, float* scratch) const {
    const Index size = rows * width;
    const Buffer layers(threads * size);
    parallel_tasks(threads, threads, [&](Index layer, int seat) {
      const Range own = piece(visits, layer, threads);
      const Index passes = layer_passes(own.size(), rows + width);
      for (Index pass = 0; pass < passes; ++pass) {
        const Range now = piece(own, pass, passes), next = piece(own, pass + 1, passes);
        Lookahead lookahead(rows, now.size(), width);
        lookahead.add(dsums + next.begin * width, next.size() * width);
        for (const Factor& factor : factors) {
          if (factor.size == 0) continue;
          lookahead.add(factor.data + next.begin * factor.step, next.size() * factor.step);
        }
        for (Index first = 0; first < width; first += kColumnBlock) {
          const Block block{{first, std::min(first + kColumnBlock, width)}, 0, 1,
                            scratch + seat * kPanelBlockFloats, layers.data() + layer * size};
          add_pass(block, now, pass > 0, &lookahead);
        }
      }
    });
    const float* results = layers.data();
    for (const Factor& factor : factors) {
      add_layers({factor.size, width}, results, threads, size, nullptr, {}, factor.dweights);
      results += factor.size * width;
    }
  }

  void add_pass(const Block& block, Range own, bool adds, Lookahead* lookahead = nullptr) const {
    const Range columns = block.columns;
    const Matrix source{dsums + own.begin * width + columns.begin, width, 1};
    const Panels panels = panels_of(source, own.size(), columns.size(), false, block.scratch);
    Index earlier = 0;
    for (const Factor& factor : factors) {
      float* results = block.layer ? block.layer + earlier * width : factor.dweights;
      const Run run{own.begin * factor.step, 0, own.size()};
      Product product({&run, 1, factor.step}, panels, {nullptr, adds}, lookahead);
      const Range rows = piece(factor.size, block.part, block.parts, kTileRows);
      for (Index row = rows.begin; row < rows.end; ++row) {
        product.add_row(factor.data + row, results + row * width + columns.begin);
      }
      product.flush();
      earlier += factor.size;
    }
  }
};
