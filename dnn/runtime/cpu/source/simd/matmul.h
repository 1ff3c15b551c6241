// Matrix products, and the ways of sharing one among threads.
#pragma once

constexpr Index kDepthBlock = 256;
constexpr Index kColumnBlock = kPanelBlockFloats / kDepthBlock;
// The most of one operand, or of the result, that a thread keeps returning to while the others
// stream past.
constexpr Index kResidentFloats = 6 * kPanelBlockFloats;
// About how much of what streams is taken at a time.
constexpr Index kStreamedFloats = 3 * kPanelBlockFloats;

// c[rows, columns] = activation(a[rows, depth] @ b[depth, columns] + bias + addend)
struct Matmul {
  Index rows, depth, columns;
  Matrix a, b;
  float* c;
  const float* bias = nullptr;
  Activation activation = {};
  const float* addend = nullptr;
  bool packed = false;  // whether b.data is a result of `pack`
};

Index depth_passes(Index depth) { return std::max<Index>(1, divide_up(depth, kDepthBlock)); }

// A tile takes a cache line for each step through a transposed matrix, and at some strides those
// compete for a few sets of the cache. If several panels read them, it pays to gather the rows.
bool gathers_rows(const Matmul& m, Range rows, Range columns) {
  const Index step = m.a.column_step;
  const bool competes = step >= 8 * kCacheLine && step % (4 * kCacheLine) == 0 && m.depth >= 64;
  return competes && m.a.row_step == 1 && rows.size() >= kTileRows &&
         columns.size() >= 6 * kPanelWidth;
}

// Multiplies rows of a transposed `a` by way of a copy. The product's a_step is kTileRows.
void add_gathered_rows(Product& product, Matrix a, Index depth, float* c, Index c_step,
                       Index rows) {
  constexpr Index kTiles = 8, kTileFloats = (kDepthBlock + 8) * kTileRows;
  alignas(64) static thread_local float tiles[kTiles * kTileFloats];
  for (Index top = 0; top < rows; top += kTiles * kTileRows) {
    const Index count = std::min(kTiles * kTileRows, rows - top), whole = count / kTileRows;
    for (Index k = 0; k < depth; ++k) {
      const float* from = a.from(top, k).data;
      float* to = tiles + k * kTileRows;
      DNN_UNROLL for (Index j = 0; j < kTiles * kTileRows; j += kCacheLine) {
        prefetch(from, 8 * a.column_step + j);
      }
      for (Index tile = 0; tile < whole; ++tile, from += kTileRows, to += kTileFloats) {
        std::memcpy(to, from, kTileRows * sizeof(float));
      }
      for (Index r = 0; r < count % kTileRows; ++r) to[r] = from[r];
    }
    for (Index row = 0; row < count; row += kTileRows) {
      product.add_rows(tiles + row / kTileRows * kTileFloats, 1, c + (top + row) * c_step, c_step,
                       std::min<Index>(kTileRows, count - row));
    }
    product.flush();
  }
}

void multiply_block(const Matmul& m, Range rows, Range columns, Lookahead& lookahead) {
  // Each thread keeps its own, since memory that another core wrote last is slow to write.
  alignas(64) static thread_local float scratch[kPanelBlockFloats];
  const Index passes = depth_passes(m.depth);
  for (Index pass = 0; pass < passes; ++pass) {
    const Range depth = piece(m.depth, pass, passes, 4);
    const Panels b =
        m.packed ? packed_panels(m.b.data, m.depth, m.columns).slice(columns).from_row(depth.begin)
                 : panels_of(m.b.from(depth.begin, columns.begin), depth.size(), columns.size(),
                             rows.size() <= kTileRows, scratch);
    Finish finish;
    finish.accumulate = pass > 0;
    if (pass == 0 && m.addend) finish.add(m.addend, m.c);
    if (pass == passes - 1) {
      finish.bias = m.bias ? m.bias + columns.begin : nullptr;
      finish.activation = m.activation;
    }
    const Run run{0, 0, depth.size()};
    const Matrix a = m.a.from(rows.begin, depth.begin);
    float* c = m.c + rows.begin * m.columns + columns.begin;
    const bool gathers = gathers_rows(m, rows, columns);
    Product product({&run, 1, gathers ? kTileRows : a.column_step}, b, finish, &lookahead);
    gathers ? add_gathered_rows(product, a, depth.size(), c, m.columns, rows.size())
            : product.add_rows(a.data, a.row_step, c, m.columns, rows.size());
    product.flush();
  }
}

void multiply_blocks(const Matmul& m, Range rows, Range columns, Lookahead& lookahead) {
  for (Index first = columns.begin; first < columns.end; first += kColumnBlock) {
    multiply_block(m, rows, {first, std::min(first + kColumnBlock, columns.end)}, lookahead);
  }
}

// With few rows, the time goes on reading b.
int threads_for_product(const Matmul& m) {
  return threads_for((1 + kMultiplyAddWork * m.rows) * m.depth * m.columns);
}

// The `next` columns of b if it is too large to stay in the cache. Otherwise the later rows of a,
// which another core may have written, and which the first pass has to read.
Lookahead block_lookahead(const Matmul& m, Range rows, Range columns, Range next) {
  if (m.depth <= 2 * kDepthBlock && m.depth * m.columns > kResidentFloats && next.size() > 0) {
    Lookahead lookahead(rows.size(), m.depth, columns.size());
    m.packed ? lookahead.add(packed_panels(m.b.data, m.depth, m.columns).slice(next), {0, m.depth})
             : lookahead.add(m.b.from(0, next.begin), m.depth, next.size());
    return lookahead;
  }
  Lookahead lookahead(rows.size(), m.depth / depth_passes(m.depth), columns.size());
  const Index first = rows.begin + kTileRows, count = std::min(rows.size(), m.rows - first);
  if (m.a.column_step == 1 && count > 0 && count * m.depth <= kResidentFloats) {
    lookahead.add(m.a.from(first, 0), count, m.depth);
  }
  return lookahead;
}

// Shares out blocks of the result, which is cut into at least `row_parts` between its rows.
void multiply_in_blocks(const Matmul& m, int threads, Index row_parts) {
  Index column_parts = divide_up(m.columns, kColumnBlock);
  // Cut until the blocks go evenly round the threads. A cut between rows packs b once more.
  while (row_parts * column_parts % threads && row_parts * column_parts < pieces_for(threads)) {
    const Index width = m.columns / column_parts;
    const bool cut_columns = width >= 2 * kPanelWidth && 2 * width >= m.rows / row_parts;
    ++(cut_columns ? column_parts : row_parts);
  }
  // If b is packed, slices of a block cost nothing, and let a faster thread help a slower one.
  const Index blocks = row_parts * column_parts;
  const Index most = m.packed ? m.rows / row_parts / (3 * kTileRows) : 1;
  const Index slices = std::max<Index>(1, std::min(most, 2 * pieces_for(threads) / blocks));
  parallel_tasks(blocks * slices, threads, [&](Index task, int) {
    const Index block = task / slices, slice = block / column_parts * slices + task % slices;
    const Range rows = piece(m.rows, slice, row_parts * slices, kTileRows);
    const Range columns = piece(m.columns, block % column_parts, column_parts, kPanelWidth);
    const Range next = piece(m.columns, block % column_parts + 1, column_parts, kPanelWidth);
    if (rows.size() == 0) return;
    Lookahead lookahead = block_lookahead(m, rows, columns, next);
    multiply_block(m, rows, columns, lookahead);
  });
}

// A band of a tall product has this many rows.
constexpr Index kBandHeight = 8 * kTileRows;

// Packs b once, and finishes each band of rows before the next, so that a and c pass through the
// cache only once.
void multiply_in_bands(Matmul m, int threads) {
  const Buffer buffer(m.packed ? 0 : PackedPanels::floats(m.depth, m.columns));
  if (!m.packed) {
    PackedPanels(buffer.data(), m.depth, m.columns).fill_in_parallel(m.depth, m.b);
    m.b.data = buffer.data(), m.packed = true;
  }
  const Index bands = round_up(divide_up(m.rows, kBandHeight), threads);
  parallel_tasks(bands, threads, [&](Index band, int) {
    const Range rows = piece(m.rows, band, bands, kTileRows);
    const Range next = piece(m.rows, band + 1, bands, kTileRows);
    Lookahead lookahead(rows.size(), m.depth, m.columns);
    lookahead.add(m.a.from(next.begin, 0), next.size(), m.depth);
    if (m.addend) lookahead.add(m.addend + next.begin * m.columns, next.size() * m.columns);
    lookahead.add(m.c + next.begin * m.columns, next.size() * m.columns);
    multiply_blocks(m, rows, {0, m.columns}, lookahead);
  });
}

void multiply(const Matmul& m, Index row_parts = 1) {
  if (m.rows == 0 || m.columns == 0) return;
  const int threads = threads_for_product(m);
  const bool tall = m.rows >= 4 * kBandHeight * threads && m.depth > 0 &&
                    m.depth * m.columns <= kResidentFloats;
  tall ? multiply_in_bands(m, threads) : multiply_in_blocks(m, threads, row_parts);
}

// How many passes a layer of this depth takes, if each step of it reads `width` floats.
Index layer_passes(Index depth, Index width) {
  return divide_up(depth, std::clamp(kStreamedFloats / width, kDepthBlock / 2, kDepthBlock));
}

// Writes activation(bias + addend + the sum of the layers, in their order) to a table.
void add_layers(Table table, const float* layers, Index count, Index layer_step, const float* bias,
                Activation activation, float* to, const float* addend = nullptr) {
  parallel_ranges(table.rows, 1, double(count) * table.size(), [&](Range rows) {
    specialised(activation, [&](auto chosen) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        for_vectors({0, table.channels}, [=, start = row * table.channels](Index j, auto lanes) {
          Vector sum = bias ? load(bias + j, lanes) : Vector{};
          if (addend) sum += load(addend + start + j, lanes);
          for (Index i = 0; i < count; ++i) sum += load(layers + i * layer_step + start + j, lanes);
          stream(to + start + j, activated(sum, chosen()), lanes);
        });
      }
    });
  });
}

// Shares out the depth, so that each thread reads only its own part of a and b, and then adds the
// layers. The depth is at least the thread count, and b is not packed.
void multiply_in_layers(const Matmul& m, int threads) {
  if (m.rows == 0 || m.columns == 0) return;
  const Index size = m.rows * m.columns;
  const Index blocks = divide_up(m.columns, kColumnBlock);
  const Index parts = std::min(divide_up(size, kResidentFloats), blocks);
  const Buffer layers(checked_product({threads, size}));
  parallel_tasks(threads * parts, threads, [&](Index task, int) {
    const Range own = piece(m.depth, task / parts, threads);
    const Range columns = piece(m.columns, task % parts, parts, kPanelWidth);
    float* sums = layers.data() + task / parts * size;
    const Index passes = layer_passes(own.size(), m.rows + columns.size());
    for (Index pass = 0; pass < passes; ++pass) {
      const Range now = piece(own, pass, passes), next = piece(own, pass + 1, passes);
      Lookahead lookahead(m.rows, now.size(), columns.size());
      if (next.size() > 0) {
        lookahead.add(m.b.from(next.begin, columns.begin), next.size(), columns.size());
        lookahead.add(m.a.from(0, next.begin), m.rows, next.size());
      }
      const Matrix a = m.a.from(0, now.begin), b = m.b.from(now.begin, 0);
      Matmul part{m.rows, now.size(), m.columns, a, b, sums};
      if (pass > 0) part.addend = sums;
      multiply_blocks(part, {0, m.rows}, columns, lookahead);
    }
  });
  add_layers({m.rows, m.columns}, layers.data(), threads, size, m.bias, m.activation, m.c,
             m.addend);
}
