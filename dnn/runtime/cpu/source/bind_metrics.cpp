// Counting scores against thresholds, for the confusion metrics and the curves.
#include "bindings.h"
#include "numpy_api.h"

namespace dnn {
namespace {

// The first position whose threshold is not below `score`; past the last for NaN.
Index place_of(float score, const float* ascending, Index count) {
  Index low = 0;
  for (Index left = count; left > 0;) {
    const Index half = left / 2;
    const bool above = !(score <= ascending[low + half]);
    low += above ? half + 1 : 0, left = above ? left - half - 1 : half;
  }
  return low;
}

// (ascending thresholds, scores as (rows, outputs), two float64 amounts for each score)
// Returns (2, thresholds + 1, outputs): the sums of each amount up to each threshold, then of all.
PyObject* running_counts(Arguments args) {
  const Array ascending(args[0], "ascending"), scores(args[1], "scores");
  ascending.expect_rank(1);
  scores.expect_rank(2);
  const Index steps = ascending.size() + 1, outputs = scores[1];
  numpy::Dtype* const float64 = numpy::find_dtype(own(PyUnicode_FromString("float64")).get());
  const double* amounts[2];
  for (int i : {0, 1}) {
    const numpy::Ndarray* given = numpy::as_array(args[2 + i]);
    constexpr int kLayout = numpy::kContiguous | numpy::kAligned;
    if (!given || given->dtype != float64 || (given->flags & kLayout) != kLayout ||
        given->bytes() != scores.size() * Index(sizeof(double))) {
      fail(Error::value, "the amounts must be contiguous float64 arrays, as large as the scores.");
    }
    amounts[i] = reinterpret_cast<const double*>(given->data);
  }
  const Index shape[] = {2, steps, outputs}, size = checked_product({steps, outputs});
  Object result = numpy::empty(float64, 3, shape);
  double* const sums = reinterpret_cast<double*>(numpy::as_array(result.get())->data);
  std::fill(sums, sums + 2 * size, 0.0);
  for (Index i = 0; i < scores.size(); ++i) {
    const Index place = place_of(scores.data()[i], ascending.data(), steps - 1);
    const Index bin = place * outputs + i % outputs;
    sums[bin] += amounts[0][i], sums[size + bin] += amounts[1][i];
  }
  for (double* own : {sums, sums + size}) {
    for (Index bin = outputs; bin < size; ++bin) own[bin] += own[bin - outputs];
  }
  return result.release();
}

}  // namespace

std::vector<Binding> metric_bindings() { return {{"running_counts", 4, running_counts}}; }

}  // namespace dnn
