// Bindings for the losses and the optimizers.
#include <deque>

#include "bindings.h"

namespace dnn {
namespace {

// A copy, so that no other thread can change a label after it has been checked.
std::vector<Index> checked_labels(const Array& targets, Table table) {
  targets.expect_shape({table.rows});
  std::vector<Index> labels(table.rows);
  for (Index row = 0; row < table.rows; ++row) {
    const long long label = targets.integer_at(row);
    if (label < 0 || label >= table.channels) {
      fail(Error::index, "label " + std::to_string(label) + " is outside [0, " +
                             std::to_string(table.channels) + ").");
    }
    labels[row] = Index(label);
  }
  return labels;
}

PyObject* softmax_cross_entropy(Arguments args) {
  const Array logits(args[0], "logits"), targets(args[1], "targets", Array::Use::targets);
  logits.expect_rank(2);
  const Table table{logits[0], logits[1]};
  const Result losses({table.rows}), slope(logits.shape());
  SoftmaxLoss operands{table, logits.data(), nullptr, nullptr, losses.data(), slope.data()};
  std::vector<Index> labels;
  if (targets.holds_integers()) {
    labels = checked_labels(targets, table);
    operands.labels = labels.data();
  } else {
    targets.expect_shape(logits.shape());
    operands.targets = targets.data();
  }
  if (table.channels == 0) {
    losses.clear();
  } else {
    compute(8.0 * table.size(), kernels().softmax_cross_entropy, operands);
  }
  return tuple_of(losses, slope);
}

PyObject* sigmoid_cross_entropy(Arguments args) {
  const Array logits(args[0], "logits"), targets(args[1], "targets");
  targets.expect_shape(logits.shape());
  const Result losses(logits.shape()), slope(logits.shape());
  compute(8.0 * losses.size(), kernels().sigmoid_cross_entropy, losses.size(), logits.data(),
          targets.data(), losses.data(), slope.data());
  return tuple_of(losses, slope);
}

constexpr Index kExtras = 3;

// Parallel lists of arrays, checked against the gradients and held while a kernel uses them.
class Slots {
 public:
  // `extras` is null, or a tuple with each gradient's scale, decay and rows. Any may be None.
  Slots(PyObject* grads, const char* name, PyObject* extras = nullptr) {
    const Object items = to_tuple(grads, name);
    slots_.resize(PyTuple_Size(items.get()));
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const Array& grad = arrays_.emplace_back(PyTuple_GetItem(items.get(), i), name);
      slots_[i] = {grad.size(), grad.data(), nullptr, {}};
      size_ += grad.size();
      if (!extras) continue;
      const auto extra = [&](Index j) { return PyTuple_GetItem(extras, kExtras * i + j); };
      if (extra(0) != Py_None) slots_[i].scale = float(to_number(extra(0), "scale"));
      if (extra(1) != Py_None) slots_[i].decay = float(to_number(extra(1), "decay"));
      if (extra(2) != Py_None) take_rows(slots_[i], grad, extra(2));
    }
  }

  void add_weights(PyObject* list) {
    add(list, "weights", [](Slot& slot) -> float*& { return slot.weight; });
  }

  void add_state(int position, PyObject* list, const char* name) {
    add(list, name, [position](Slot& slot) -> float*& { return slot.state[position]; });
  }

  const std::vector<Slot>& all() const { return slots_; }
  Index size() const { return size_; }

 private:
  // `numbers` increase, and are one more than the gradient's rows: those that are not in use, and
  // the last, are the number of the weight's rows.
  void take_rows(Slot& slot, const Array& grad, PyObject* object) {
    const Array numbers(object, "rows", Array::Use::targets);
    grad.expect_rank(2);
    numbers.expect_shape({grad[0] + 1});
    if (!numbers.holds_integers()) fail(Error::type, "rows must be integers.");
    const Index count = numbers.integer_at(grad[0]);
    if (count < 0 || grad[1] == 0) fail(Error::shape, "rows need a width and a count.");
    for (Index i = 0, least = 0, row; i < grad[0] && (row = numbers.integer_at(i)) != count; ++i) {
      if (row < least || row > count) fail(Error::value, "rows must increase, up to their count.");
      slot.rows.push_back(row);
      least = row + 1;
    }
    slot.width = grad[1];
    slot.size = checked_product({count, slot.width});
    size_ += slot.size - grad.size();
  }

  template <class Field>
  void add(PyObject* list, const char* name, const Field& field) {
    const Object items = to_tuple(list, name, Index(slots_.size()));
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const Array& array =
          arrays_.emplace_back(PyTuple_GetItem(items.get(), i), name, Array::Use::update);
      if (const Index width = slots_[i].width) {
        array.expect_shape({slots_[i].size / width, width});
      } else if (!(array.shape() == arrays_[i].shape())) {
        const std::string item = std::string(name) + "[" + std::to_string(i) + "]";
        fail(Error::shape, item + " has shape " + array.shape().text() +
                               ", but its gradient has shape " + arrays_[i].shape().text() + ".");
      }
      field(slots_[i]) = array.data();
    }
  }

  std::deque<Array> arrays_;  // the gradients first
  std::vector<Slot> slots_;
  Index size_ = 0;
};

PyObject* all_finite(Arguments args) {
  const Slots slots(args[0], "arrays");
  const bool squared = to_flag(args[1]);
  return PyBool_FromLong(compute(0.5 * slots.size(), kernels().all_finite, slots.all(), squared));
}

PyObject* squared_norm(Arguments args) {
  const Array x(args[0], "x");
  return PyFloat_FromDouble(compute(x.size(), kernels().squared_norm, x.size(), x.data()));
}

PyObject* adam_update(Arguments args, PyObject* extras) {
  Slots slots(args[1], "grads", extras);
  slots.add_weights(args[0]);
  slots.add_state(0, args[2], "ms");
  slots.add_state(1, args[3], "vs");
  if (args[4] != Py_None) slots.add_state(2, args[4], "v_hats");
  const Adam adam{float(to_number(args[5], "alpha")), float(1 - to_number(args[6], "beta_1")),
                  float(1 - to_number(args[7], "beta_2")), float(to_number(args[8], "epsilon"))};
  compute(4.0 * slots.size(), kernels().adam_update, slots.all(), adam);
  return Py_NewRef(Py_None);
}

PyObject* sgd_update(Arguments args, PyObject* extras) {
  Slots slots(args[1], "grads", extras);
  slots.add_weights(args[0]);
  if (args[2] != Py_None) slots.add_state(0, args[2], "velocities");
  const Sgd sgd{float(to_number(args[3], "learning_rate")), float(to_number(args[4], "momentum")),
                to_flag(args[5])};
  compute(2.0 * slots.size(), kernels().sgd_update, slots.all(), sgd);
  return Py_NewRef(Py_None);
}

using Update = PyObject* (*)(Arguments, PyObject* extras);

// An update for a program to call, with no Python frame in which an interrupt could land. It takes
// the number of weights, the weights, each kind of state in turn, the gradients, and the numbers.
// With `kFolded`, the extras of `Slots` follow.
template <Update update, Index kMaxStates, Index kNumbers, bool kFolded = false>
PyObject* flat(Arguments args) {
  PyObject* const items = args[0];
  const Index given = PyTuple_Size(items) - 1 - kNumbers, extras = kFolded ? kExtras : 0;
  if (given < 2 + extras) fail(Error::type, "expected weights, gradients and numbers.");
  const Index count = to_integer(PyTuple_GetItem(items, 0), "count", 1, given / (2 + extras));
  const Index arrays = given - extras * count;
  const Index states = arrays / count - 2;
  if (arrays % count != 0 || states > kMaxStates) {
    fail(Error::value, std::to_string(arrays) + " arrays do not suit " + std::to_string(count) +
                           " weights.");
  }
  Object lists[2 + kMaxStates];
  PyObject* grouped[2 + kMaxStates + kNumbers];
  for (Index i = 0; i < 2 + states; ++i) {
    const Index start = 1 + count * (i == 0 ? 0 : i == 1 ? 1 + states : i - 1);
    lists[i] = own(PyTuple_GetSlice(items, start, start + count));
  }
  for (Index i = 0; i < 2 + kMaxStates; ++i) grouped[i] = lists[i] ? lists[i].get() : Py_None;
  for (Index i = 0; i < kNumbers; ++i) {
    grouped[2 + kMaxStates + i] = PyTuple_GetItem(items, 1 + arrays + i);
  }
  if (!kFolded) return update(grouped, nullptr);
  const Index start = 1 + arrays + kNumbers;
  return update(grouped, own(PyTuple_GetSlice(items, start, start + extras * count)).get());
}

}  // namespace

std::vector<Binding> training_bindings() {
  return {
      {"softmax_cross_entropy", 2, softmax_cross_entropy},
      {"sigmoid_cross_entropy", 2, sigmoid_cross_entropy},
      {"all_finite", 2, all_finite},
      {"squared_norm", 1, squared_norm},
      {"adam_update_flat", -1, flat<adam_update, 3, 4>},
      {"sgd_update_flat", -1, flat<sgd_update, 1, 3>},
      {"adam_update_folded", -1, flat<adam_update, 3, 4, true>},
      {"sgd_update_folded", -1, flat<sgd_update, 1, 3, true>},
  };
}

}  // namespace dnn
