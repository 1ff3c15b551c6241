// Bindings for attention, and for the kernels that work by rows.
#include <cstring>
#include <deque>

#include "bindings.h"

namespace dnn {
namespace {

// An array of booleans that broadcasts to four axes. It is read where it lies, with any strides.
class MaskArray {
 public:
  MaskArray() = default;
  MaskArray(const MaskArray&) = delete;
  ~MaskArray() { PyBuffer_Release(&view_); }

  Flags read(PyObject* object, const Shape& shape) {
    if (PyObject_GetBuffer(object, &view_, PyBUF_RECORDS_RO) != 0 || !view_.format ||
        std::strcmp(view_.format, "?") != 0 || view_.ndim != 4 || !view_.strides) {
      fail(Error::type, "each mask must be an array of booleans with 4 axes.");
    }
    Flags flags{static_cast<const unsigned char*>(view_.buf), {}};
    for (int axis = 0; axis < 4; ++axis) {
      if (view_.shape[axis] == 1) continue;
      if (view_.shape[axis] != shape[axis]) {
        fail(Error::shape, "each mask must broadcast to " + shape.text() + "; got " +
                               Shape(view_.shape, 4).text() + ".");
      }
      flags.steps[axis] = view_.strides[axis];
    }
    return flags;
  }

 private:
  Py_buffer view_{};
};

// The arguments that both passes begin with: (q, k, v, scale, masks, reach, dropout).
struct AttentionArguments {
  Array q, k, v;
  std::deque<MaskArray> masks;
  Attention p{};

  explicit AttentionArguments(Arguments args) : q(args[0], "q"), k(args[1], "k"), v(args[2], "v") {
    for (const Array* array : {&q, &k, &v}) array->expect_rank(4);
    k.expect_shape({q[0], k[1], k[2], q[3]});
    v.expect_shape({k[0], k[1], k[2], v[3]});
    if (k[2] == 0 || q[2] % k[2] || q[2] == 0 || q[3] == 0) {
      fail(Error::shape, "the heads of k must divide those of q, and have a depth; got shapes " +
                             k.shape().text() + " and " + q.shape().text() + ".");
    }
    p.batch = q[0], p.targets = q[1], p.heads = q[2], p.depth = q[3];
    p.sources = k[1], p.groups = k[2], p.value_depth = v[3];
    p.q = q.data(), p.k = k.data(), p.v = v.data();
    p.scale = float(to_number(args[3], "scale"));
    const Object given = to_tuple(args[4], "masks");
    for (Index i = 0; i < PyTuple_Size(given.get()); ++i) {
      PyObject* mask = PyTuple_GetItem(given.get(), i);
      p.masks.push_back(masks.emplace_back().read(mask, {q[0], q[2], q[1], k[1]}));
    }
    const Object reach = to_tuple(args[5], "reach", 2);
    p.behind = distance(PyTuple_GetItem(reach.get(), 0), p.targets);
    p.ahead = distance(PyTuple_GetItem(reach.get(), 1), p.sources);
    if (args[6] == Py_None) return;
    const Object draw = to_tuple(args[6], "dropout", 3);
    const auto item = [&](Index i) { return PyTuple_GetItem(draw.get(), i); };
    p.dropout = to_dropout(item(0), item(1), item(2));
    p.drops = true;
  }

  static Index distance(PyObject* object, Index most) {
    return object == Py_None ? most : std::min(most, to_integer(object, "reach", 0, PTRDIFF_MAX));
  }

  Shape output_shape() const { return {p.batch, p.targets, p.heads, p.value_depth}; }
  Shape statistics_shape() const { return {p.batch, p.heads, p.targets, 2}; }
};

PyObject* attention(Arguments args) {
  const AttentionArguments a(args);
  const Result y(a.output_shape()), statistics(a.statistics_shape());
  if (y.size() == 0) statistics.clear();
  if (y.size() > 0) compute(a.p.work(), kernels().attention, a.p, y.data(), statistics.data());
  return tuple_of(y, statistics);
}

PyObject* attention_backward(Arguments args) {
  const AttentionArguments a(args);
  const Array y(args[7], "y"), statistics(args[8], "statistics"), dy(args[9], "dy");
  y.expect_shape(a.output_shape());
  statistics.expect_shape(a.statistics_shape());
  dy.expect_shape(y.shape());
  const Result dq(a.q.shape()), dk(a.k.shape()), dv(a.v.shape());
  if (y.size() > 0) {
    const AttentionBackward g{y.data(), statistics.data(), dy.data(),
                              dq.data(), dk.data(), dv.data()};
    compute(a.p.work(), kernels().attention_backward, a.p, g);
  } else {
    for (const Result* gradient : {&dq, &dk, &dv}) gradient->clear();
  }
  return tuple_of(dq, dk, dv);
}

// `options` is (epsilon, centered).
RowNormalization row_normalization(const Array& x, const Array& gamma, Arguments options) {
  const Table table = rows_of(x);
  gamma.expect_shape({table.channels});
  const float epsilon = float(to_number(options[0], "epsilon"));
  return {table, x.data(), gamma.data(), epsilon, to_flag(options[1])};
}

PyObject* layer_norm(Arguments args) {
  const Array gamma(args[0], "gamma", kOptional), beta(args[1], "beta", kOptional), x(args[4], "x");
  const RowNormalization p = row_normalization(x, gamma, args + 2);
  beta.expect_shape({p.table.channels});
  const Result y(x.shape());
  if (y.size() > 0) compute(y.size(), kernels().layer_norm, p, beta.data(), y.data());
  return y.new_reference();
}

PyObject* layer_norm_backward(Arguments args) {
  const Array gamma(args[0], "gamma", kOptional), x(args[3], "x"), dy(args[4], "dy");
  const RowNormalization p = row_normalization(x, gamma, args + 1);
  dy.expect_shape(x.shape());
  const Result dx(x.shape(), to_flag(args[5]));
  const Result dgamma({p.table.channels}), dbeta({p.table.channels});
  if (dbeta.size() > 0) {
    compute(x.size(), kernels().layer_norm_backward, p, dy.data(), dx.data(), dgamma.data(),
            dbeta.data());
  }
  return tuple_of(dx, dgamma, dbeta);
}

PyObject* softmax(Arguments args) {
  const Array x(args[0], "x");
  const Table table = rows_of(x);
  const Result y(x.shape());
  if (y.size() > 0) compute(y.size(), kernels().softmax, table, x.data(), y.data());
  return y.new_reference();
}

// A checked copy, which another thread cannot change while a kernel runs.
std::vector<Index> row_numbers(const Array& indices, Index count) {
  indices.expect_rank(1);
  std::vector<Index> numbers(indices.size());
  for (Index i = 0; i < indices.size(); ++i) {
    const double index =
        indices.holds_integers() ? indices.integer_at(i) : double(indices.data()[i]);
    if (!(index >= 0 && index < count) || (numbers[i] = Index(index)) != index) {
      fail(Error::index, "indices must be whole numbers below " + std::to_string(count) + ".");
    }
  }
  return numbers;
}

PyObject* gather_rows(Arguments args) {
  const Array table(args[0], "table"), indices(args[1], "indices", Array::Use::targets);
  table.expect_rank(2);
  const std::vector<Index> numbers = row_numbers(indices, table[0]);
  const Result y({indices.size(), table[1]});
  if (y.size() > 0) {
    compute(y.size(), kernels().gather_rows, Table{indices.size(), table[1]}, numbers.data(),
            table.data(), y.data());
  }
  return y.new_reference();
}

PyObject* scatter_rows(Arguments args) {
  const Array dy(args[0], "dy"), indices(args[1], "indices", Array::Use::targets);
  const Index count = to_integer(args[2], "count", 0, Index(1) << 40);
  dy.expect_rank(2);
  indices.expect_shape({dy[0]});
  const std::vector<Index> numbers = row_numbers(indices, count);
  const Result table({count, dy[1]});
  if (table.size() > 0) {
    compute(table.size(), kernels().scatter_rows, Table{dy[0], dy[1]}, numbers.data(), dy.data(),
            count, table.data());
  }
  return table.new_reference();
}

}  // namespace

std::vector<Binding> attention_bindings() {
  return {
      {"attention", 7, attention},
      {"attention_backward", 10, attention_backward},
      {"layer_norm", 5, layer_norm},
      {"layer_norm_backward", 6, layer_norm_backward},
      {"softmax", 1, softmax},
      {"gather_rows", 2, gather_rows},
      {"scatter_rows", 3, scatter_rows},
  };
}

}  // namespace dnn
