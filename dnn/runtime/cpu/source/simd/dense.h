// The dense layer.
#pragma once

// Whether each thread should keep to its own rows of the weights, as it does in the optimizer's
// update. Where they outweigh the batch, that spares most of the traffic between cores, which is
// slow if those share no cache.
bool owns_rows(const DenseShape& s, int threads) {
  return threads > 1 && s.inputs >= threads * std::max<Index>(s.batch, 128) && s.batch > 0;
}

// x @ kernel
void multiply_by_weights(const Matmul& m) {
  const int threads = threads_for_product(m);
  const bool layered = !m.packed && owns_rows({m.rows, m.depth, m.columns}, threads);
  layered ? multiply_in_layers(m, threads) : multiply(m);
}

// transpose(x) @ dz
void multiply_into_weights(const Matmul& m) {
  const int threads = threads_for_product(m);
  const bool deep = m.depth >= 2 * kDepthBlock * threads && m.rows * m.columns <= kResidentFloats;
  if (deep) return multiply_in_layers(m, threads);
  multiply(m, owns_rows({m.depth, m.rows, m.columns}, threads) ? threads : 1);
}

void dense(const DenseShape& s, const Affine& p) {
  multiply_by_weights({s.batch, s.inputs, s.units, {p.x, s.inputs, 1}, {p.kernel, s.units, 1}, p.y,
                       p.bias, p.activation, p.addend, p.packed});
}

void dense_backward(const DenseShape& s, const AffineBackward& p) {
  const PreActivationGradient gradient({s.batch, s.units}, p);
  const Matrix dz{gradient.data(), s.units, 1};
  const Matrix back{p.kernel, 1, s.units};
  if (p.dx) multiply({s.batch, s.units, s.inputs, dz, back, p.dx, nullptr, {}, p.earlier});
  if (p.dkernel) {
    multiply_into_weights({s.inputs, s.batch, s.units, {p.x, 1, s.inputs}, dz, p.dkernel});
  }
}
