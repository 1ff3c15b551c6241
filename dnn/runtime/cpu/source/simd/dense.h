// How threads share the products of a dense layer.
#pragma once

struct DenseShape {
  Index batch, inputs, units;
};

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
