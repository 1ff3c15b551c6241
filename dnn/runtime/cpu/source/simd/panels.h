// The right-hand matrix of a product, laid out for the register tile.
#pragma once

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr Index kPanelWidth = kTileVectors * kLanes;

// A block of panels this large stays in the second-level cache while rows stream past it.
constexpr Index kPanelBlockFloats = 32768;

struct Matrix {
  const float* data;
  Index row_step, column_step;

  Matrix from(Index row, Index column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
};

// A matrix cut into strips of kPanelWidth columns. Its rows can be read as whole vectors.
struct Panels {
  const float* data;
  Index columns, row_step, panel_step;

  Panels from_row(Index row) const { return {data + row * row_step, columns, row_step, panel_step}; }

  // `range` begins at a multiple of kPanelWidth.
  Panels slice(Range range) const {
    return {data + range.begin / kPanelWidth * panel_step, range.size(), row_step, panel_step};
  }
};

PackedShape packed_shape(Index columns) {
  return {divide_up(columns, kPanelWidth), std::min(kPanelWidth, round_up(columns, kLanes))};
}

Panels packed_panels(const float* data, Index rows, Index columns) {
  const Index width = packed_shape(columns).width;
  return {data, columns, width, rows * width};
}

// Transposes 4 x 4 floats.
DNN_INLINE void transpose_square(const float* from, Index from_step, float* to, Index to_step) {
  typedef float Quad __attribute__((vector_size(16), aligned(4)));
  Quad q[4];
  DNN_UNROLL for (int i = 0; i < 4; ++i) std::memcpy(q + i, from + i * from_step, sizeof(Quad));
  // Interleaving the two halves twice is a transposition.
  DNN_UNROLL for (int round = 0; round < 2; ++round) {
    const Quad a = q[0], b = q[1], c = q[2], d = q[3];
    q[0] = Quad{a[0], c[0], a[1], c[1]};
    q[1] = Quad{a[2], c[2], a[3], c[3]};
    q[2] = Quad{b[0], d[0], b[1], d[1]};
    q[3] = Quad{b[2], d[2], b[3], d[3]};
  }
  DNN_UNROLL for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_step, q + i, sizeof(Quad));
}

// Memory in which each panel is contiguous, and padded with zeros to whole vectors.
class PackedPanels {
 public:
  static Index floats(Index rows, Index columns) {
    const PackedShape shape = packed_shape(columns);
    return checked_product({shape.panels, rows, shape.width});
  }

  PackedPanels(float* data, Index rows, Index columns)
      : data_(data),
        columns_(columns),
        step_(packed_shape(columns).width),
        panel_step_(rows * step_) {}

  Panels panels() const { return {data_, columns_, step_, panel_step_}; }

  // Copies the first rows of `source` to `rows`.
  void fill(Range rows, Matrix source) const {
    if (source.column_step == 1) return copy_rows(rows, source);
    for (Index column = 0; column < columns_; column += kPanelWidth) {
      const Index width = std::min(kPanelWidth, columns_ - column);
      float* to = data_ + column / kPanelWidth * panel_step_ + rows.begin * step_;
      if (width % kLanes) std::fill_n(to, rows.size() * step_, 0.0f);
      transpose(source.from(0, column), rows.size(), width, to, step_);
    }
  }

  void fill_in_parallel(Index rows, Matrix source) const {
    parallel_ranges(rows, 4, double(rows) * columns_,
                    [&](Range part) { fill(part, source.from(part.begin, 0)); });
  }

 private:
  void copy_rows(Range rows, Matrix source) const {
    const Index panel_step = panel_step_;
    for (Index row = 0; row < rows.size(); ++row) {
      const float* from = source.data + row * source.row_step;
      float* to = data_ + (rows.begin + row) * step_;
      // A whole vector is quicker to load than a part, and may run on into the next rows.
      const Index after = (rows.size() - row - 1) * columns_;
      const bool roomy = source.row_step == columns_ && after >= kLanes;
      // The processor does not foresee short rows that lie far apart.
      if (source.row_step > columns_) {
        for (Index j = 0; j < columns_; j += kCacheLine) prefetch(from, 8 * source.row_step + j);
      }
      for_vectors({0, columns_}, [=](std::size_t j, auto lanes) {
        const Vector part = roomy ? keep_lanes(load(from + j), lanes) : load(from + j, lanes);
        store(to + j / kPanelWidth * panel_step + j % kPanelWidth, part);
      });
    }
  }

  static void transpose(Matrix source, Index rows, Index columns, float* to, Index step) {
    const Index whole_rows = source.row_step == 1 ? rows / 4 * 4 : 0;
    const Index whole_columns = columns / 4 * 4;
    for (Index j = 0; j < whole_columns; j += 4) {
      for (Index i = 0; i < whole_rows; i += 4) {
        transpose_square(source.from(i, j).data, source.column_step, to + i * step + j, step);
      }
    }
    for (Index j = 0; j < columns; ++j) {
      for (Index i = j < whole_columns ? whole_rows : 0; i < rows; ++i) {
        to[i * step + j] = *source.from(i, j).data;
      }
    }
  }

  float* data_;
  Index columns_, step_, panel_step_;
};

void pack(Table table, const float* kernel, float* packed) {
  const PackedPanels panels(packed, table.rows, table.channels);
  const PackedShape shape = packed_shape(table.channels);
  float* last = packed + (shape.panels - 1) * table.rows * shape.width;
  parallel_ranges(table.rows, 1, table.size(), [&](Range rows) {
    if (table.channels % shape.width) {
      std::fill(last + rows.begin * shape.width, last + rows.end * shape.width, 0.0f);
    }
    panels.fill(rows, {kernel + rows.begin * table.channels, table.channels, 1});
  });
}

// Panels for a block of `source`: where it lies if packing would not repay its cost, or else
// packed into `scratch`.
Panels panels_of(Matrix source, Index rows, Index columns, bool read_once, float* scratch) {
  constexpr Index kFirstLevelFloats = 4096;
  const bool readable = source.column_step == 1 && columns % kLanes == 0;
  const bool small = rows * source.row_step <= kFirstLevelFloats;
  if (readable && (read_once || small || source.row_step <= kPanelWidth)) {
    return {source.data, columns, source.row_step, kPanelWidth};
  }
  const PackedPanels packed(scratch, rows, columns);
  packed.fill({0, rows}, source);
  return packed.panels();
}
