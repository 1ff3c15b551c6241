// The functions that Python calls. Each checks its arguments, allocates, and runs one kernel.
// The arguments are those of the function of the same name in dnn.kernels.
#pragma once

#include "arguments.h"
#include "pool.h"

namespace dnn {

using Arguments = PyObject* const*;

struct Binding {
  const char* name;
  Index arity;
  PyObject* (*function)(Arguments);
};

std::vector<Binding> checksum_bindings();
std::vector<Binding> attention_bindings();
std::vector<Binding> image_bindings();
std::vector<Binding> layer_bindings();
std::vector<Binding> metric_bindings();
std::vector<Binding> product_bindings();
std::vector<Binding> program_bindings();
std::vector<Binding> recorder_bindings();
std::vector<Binding> recurrent_bindings();
std::vector<Binding> training_bindings();

constexpr Array::Use kOptional = Array::Use::optional;

inline Shape output_shape(const Sliding& s, Index channels) {
  return {s.batch, s.rows.output, s.columns.output, channels};
}

inline Table rows_of(const Array& x) {
  if (x.rank() == 0) x.expect_rank(1);
  const Index channels = x[x.rank() - 1];
  return {channels ? x.size() / channels : 0, channels};
}

// The kernels of the selected instruction set. Needs the GIL.
const Kernels& kernels();

// Runs a kernel, without the GIL unless taking it back could cost more than the work itself.
template <class Kernel, class... Operands>
auto compute(double work, Kernel kernel, const Operands&... operands) {
  struct Unlocked {
    PyThreadState* state;
    ~Unlocked() {
      if (state) taking_gil([this] { PyEval_RestoreThread(state); });
    }
  } unlocked{work >= kWorkPerThread ? PyEval_SaveThread() : nullptr};
  const FlushDenormals flush;
  return kernel(operands...);
}

}  // namespace dnn
