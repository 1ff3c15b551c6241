// The dense layer.
#pragma once

// Whether each thread should keep to its own rows of the weights, as it does in the optimizer's
// update. Where they outweigh the batch, that spares most of the traffic between cores, which is
// slow if those share no cache.
bool owns_rows(const DenseShape& s, int threads) {
  return threads > 1 && s.inputs >= threads * std::max<Index>(s.batch, 128) && s.batch > 0;
}

void dense(const DenseShape& s, const Affine& p) {
  const Matmul m{s.batch, s.inputs, s.units, {p.x, s.inputs, 1}, {p.kernel, s.units, 1},
                 p.y,     p.bias,   p.activation, p.addend, p.packed};
  const int threads = threads_for_product(m);
  !p.packed && owns_rows(s, threads) ? multiply_in_layers(m, threads) : multiply(m);
}

void dense_backward(const DenseShape& s, const AffineBackward& p) {
  const PreActivationGradient gradient({s.batch, s.units}, p);
  const Matrix dz{gradient.data(), s.units, 1};
  const Matrix back{p.kernel, 1, s.units};
  if (p.dx) multiply({s.batch, s.units, s.inputs, dz, back, p.dx, nullptr, {}, p.earlier});
  if (!p.dkernel) return;
  const Matmul m{s.inputs, s.batch, s.units, {p.x, 1, s.inputs}, dz, p.dkernel};
  const int threads = threads_for_product(m);
  const bool deep = s.batch >= 2 * kDepthBlock * threads && s.inputs * s.units <= kResidentFloats;
  deep ? multiply_in_layers(m, threads) : multiply(m, owns_rows(s, threads) ? threads : 1);
}
