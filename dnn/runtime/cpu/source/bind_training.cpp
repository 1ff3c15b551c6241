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

// Parallel lists of arrays, checked against the gradients and held while a kernel uses them.
class Slots {
 public:
  Slots(PyObject* grads, const char* name) {
    const Object items = to_tuple(grads, name);
    slots_.resize(PyTuple_Size(items.get()));
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const Array& grad = arrays_.emplace_back(PyTuple_GetItem(items.get(), i), name);
      slots_[i] = {grad.size(), grad.data(), nullptr, {}};
      size_ += grad.size();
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
  template <class Field>
  void add(PyObject* list, const char* name, const Field& field) {
    const Object items = to_tuple(list, name, Index(slots_.size()));
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const Array& array =
          arrays_.emplace_back(PyTuple_GetItem(items.get(), i), name, Array::Use::update);
      if (!(array.shape() == arrays_[i].shape())) {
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

PyObject* adam_update(Arguments args) {
  Slots slots(args[1], "grads");
  slots.add_weights(args[0]);
  slots.add_state(0, args[2], "ms");
  slots.add_state(1, args[3], "vs");
  if (args[4] != Py_None) slots.add_state(2, args[4], "v_hats");
  const Adam adam{float(to_number(args[5], "alpha")), float(1 - to_number(args[6], "beta_1")),
                  float(1 - to_number(args[7], "beta_2")), float(to_number(args[8], "epsilon"))};
  compute(4.0 * slots.size(), kernels().adam_update, slots.all(), adam);
  return Py_NewRef(Py_None);
}

PyObject* sgd_update(Arguments args) {
  Slots slots(args[1], "grads");
  slots.add_weights(args[0]);
  if (args[2] != Py_None) slots.add_state(0, args[2], "velocities");
  const Sgd sgd{float(to_number(args[3], "learning_rate")), float(to_number(args[4], "momentum")),
                to_flag(args[5])};
  compute(2.0 * slots.size(), kernels().sgd_update, slots.all(), sgd);
  return Py_NewRef(Py_None);
}

// An update for a program to call, with no Python frame in which an interrupt could land. It takes
// the number of weights, the weights, each kind of state in turn, the gradients, and the numbers.
template <PyObject* (*update)(Arguments), Index kMaxStates, Index kNumbers>
PyObject* flat(Arguments args) {
  PyObject* const items = args[0];
  const Index arrays = PyTuple_Size(items) - 1 - kNumbers;
  if (arrays < 2) fail(Error::type, "expected weights, gradients and numbers.");
  const Index count = to_integer(PyTuple_GetItem(items, 0), "count", 1, arrays / 2);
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
  return update(grouped);
}

}  // namespace

std::vector<Binding> training_bindings() {
  return {
      {"softmax_cross_entropy", 2, softmax_cross_entropy},
      {"sigmoid_cross_entropy", 2, sigmoid_cross_entropy},
      {"all_finite", 2, all_finite},
      {"adam_update", 9, adam_update},
      {"sgd_update", 6, sgd_update},
      {"adam_update_flat", -1, flat<adam_update, 3, 4>},
      {"sgd_update_flat", -1, flat<sgd_update, 1, 3>},
  };
}

}  // namespace dnn
