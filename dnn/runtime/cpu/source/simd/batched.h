// Products of matrices with any strides, alone or in a batch.
#pragma once

// A product with one column, as a dot product for each row. The tile would use one lane of each
// vector.
void multiply_rows_by_vector(const Matmul& m, Range rows) {
  const Index depth = m.depth;
  for (Index row = rows.begin; row < rows.end; ++row) {
    const float *a = m.a.from(row, 0).data, *b = m.b.data;
    Vector sums[4] = {};
    Index k = 0;
    for (; k + 4 * kLanes <= depth; k += 4 * kLanes) {
      DNN_UNROLL for (int v = 0; v < 4; ++v) {
        sums[v] += load(a + k + v * kLanes) * load(b + k + v * kLanes);
      }
    }
    for (; k + kLanes <= depth; k += kLanes) sums[0] += load(a + k) * load(b + k);
    using Sum = FloatFolder<Fold::sum>;
    const Index last = depth - kLanes;
    if (k < depth) sums[1] += Sum::only_last(load(a + last) * load(b + last), depth - k);
    m.c[row] = Sum::across_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  if (!m.bias && !m.addend && m.activation.kind == Activation::linear) return;
  for_vectors(rows, [&](Index i, auto lanes) {
    Vector sum = load(m.c + i, lanes);
    if (m.bias) sum += *m.bias;
    if (m.addend) sum += load(m.addend + i, lanes);
    store(m.c + i, activated_apart(sum, m.activation), lanes);
  });
}

bool is_row_dots(const Matmul& m) {
  return m.columns == 1 && !m.packed && m.a.column_step == 1 && m.b.row_step == 1 &&
         m.depth >= kLanes;
}

// The transpose of a result with one row or column is the same memory. Of the two products, this
// gives the one that reads its matrix along whole vectors.
Matmul oriented(const Matmul& m) {
  const bool column = m.columns == 1 && m.a.row_step == 1 && m.a.column_step != 1 && m.rows > 1;
  const bool row = m.rows == 1 && m.b.row_step == 1 && m.a.column_step == 1 && m.depth >= kLanes;
  if (m.packed || m.bias || !(column || row)) return m;
  const Matrix a{m.b.data, m.b.column_step, m.b.row_step};
  const Matrix b{m.a.data, m.a.column_step, m.a.row_step};
  return {m.columns, m.depth, m.rows, a, b, m.c, nullptr, m.activation, m.addend};
}

// Tells a dense layer's three products apart by which operand is transposed.
void multiply_in_parallel(const Matmul& m) {
  if (is_row_dots(m)) {
    return parallel_ranges(m.rows, kCacheLine, 0.5 * m.rows * m.depth,
                           [&](Range rows) { multiply_rows_by_vector(m, rows); });
  }
  if (m.packed || m.b.column_step != 1) return multiply(m);
  m.a.column_step == 1 ? multiply_by_weights(m) : multiply_into_weights(m);
}

void multiply_alone(const Matmul& m) {
  if (is_row_dots(m)) return multiply_rows_by_vector(m, {0, m.rows});
  Lookahead nothing(0, 0, 0);
  multiply_blocks(m, {0, m.rows}, {0, m.columns}, nothing);
}

void matmul(const MatmulShape& s, const Affine& p) {
  const auto product = [&](Index number) {
    Matrix a{p.x, s.a_steps[0], s.a_steps[1]}, b{p.kernel, s.b_steps[0], s.b_steps[1]};
    const Index start = number * s.rows * s.columns;
    for (auto axis = s.batch.rbegin(); axis != s.batch.rend(); number /= axis++->count) {
      a.data += number % axis->count * axis->a_step;
      b.data += number % axis->count * axis->b_step;
    }
    return oriented({s.rows, s.depth, s.columns, a, b, p.y + start, p.bias, p.activation,
                     p.addend ? p.addend + start : nullptr, p.packed});
  };
  const Index count = s.count();
  if (count == 1) return multiply_in_parallel(product(0));
  const int threads = threads_for(s.work());
  // A few large products would not go evenly round the threads.
  if (count % threads && count < pieces_for(threads) && threads_for(s.work() / count) == threads) {
    for (Index number = 0; number < count; ++number) multiply_in_parallel(product(number));
    return;
  }
  parallel_ranges(count, 1, s.work(), [&](Range part) {
    for (Index number = part.begin; number < part.end; ++number) multiply_alone(product(number));
  });
}
