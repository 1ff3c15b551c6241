// The recorder's inner steps, for calls that have been seen before.
//
// Most functions do the usual case of their namesakes in dnn/graph/tape.py or jumps.py, on the
// same Python objects, and leave every other case to those. In a loop over time, or on a small
// model, those steps would otherwise cost more than the arithmetic.
#include "bindings.h"
#include "numpy_api.h"

// After Python.h.
#include <structmember.h>

#include <cmath>
#include <cstring>
#include <limits>

namespace dnn {
namespace {

#define DNN_NAMES(X)                                                                             \
  X(__dict__) X(_array) X(_borrowed) X(_first_time) X(_is_weight) X(_logits) X(_memo)            \
  X(_requires_grad) X(_slot) X(_tape) X(_type) X(_version) X(arrays) X(checks) X(children)       \
  X(current) X(debugging) X(decides_alike) X(dry_run) X(dtype) X(effects) X(enter) X(feed)       \
  X(flush) X(full) X(jumps) X(mask) X(now) X(observer) X(outline) X(owner) X(plan_observer)      \
  X(recording) X(results) X(revision) X(settled) X(several) X(shape) X(shard) X(slot) X(slots)   \
  X(sources) X(step) X(stream) X(tape) X(tensors) X(time) X(trace) X(training)                   \
  X(versions) X(written) X(wrap_up) X(by_definition) X(exporter) X(input_count) X(caller)

// An attribute's name. If one of the recorder's classes has it among its `__slots__`, an instance
// of that very class has it at `offset`.
struct Name {
  PyObject* text = nullptr;
  PyTypeObject* home = nullptr;
  Index offset = 0;

  operator PyObject*() const { return text; }
  PyObject** in(PyObject* object) const {
    if (Py_TYPE(object) != home) return nullptr;
    return reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
  }
};

// Set by `recorder_setup`, and never freed.
struct {
#define DNN_DECLARE(text) Name text;
  DNN_NAMES(DNN_DECLARE)
} name;
PyObject *tensor_type, *tape_type, *context, *weights_clock, *revision, *no_arguments;
const numpy::Dtype *float32, *float64;

Object shared(PyObject* object) { return Object(Py_NewRef(object)); }
Object get(PyObject* object, const Name& attribute) {
  PyObject** place = attribute.in(object);
  return place && *place ? shared(*place) : own(PyObject_GetAttr(object, attribute));
}
bool holds(PyObject* object, const Name& attribute, PyObject* value) {
  return get(object, attribute).get() == value;
}
void check(int status) {
  if (status < 0) throw PythonError();
}
void set(PyObject* object, const Name& attribute, PyObject* value) {
  PyObject** place = attribute.in(object);
  if (!place) return check(PyObject_SetAttr(object, attribute, value));
  const Object former(*place);
  *place = Py_NewRef(value);
}
void append(PyObject* object, const Name& list, PyObject* value) {
  check(PyList_Append(get(object, list).get(), value));
}
bool equal(PyObject* a, PyObject* b) {
  if (a == b) return true;
  const int found = PyObject_RichCompareBool(a, b, Py_EQ);
  check(found);
  return found;
}
// A borrowed item of a tuple.
PyObject* item(PyObject* tuple, Index position) {
  PyObject* found = PyTuple_GetItem(tuple, position);
  if (!found) throw PythonError();
  return found;
}
Index length(PyObject* tuple) {
  const Index size = PyTuple_Size(tuple);
  check(size < 0 ? -1 : 0);
  return size;
}
// Null if the key is absent.
Object look_up(PyObject* dict, PyObject* key) {
  PyObject* found = PyDict_GetItemWithError(dict, key);
  if (!found && PyErr_Occurred()) throw PythonError();
  return Object(Py_XNewRef(found));
}
template <class... Items>
Object tuple(Items... items) {
  return own(PyTuple_Pack(sizeof...(items), items...));
}
template <class... Items>
Object call_method(PyObject* object, PyObject* method, Items... items) {
  return own(PyObject_CallMethodObjArgs(object, method, items..., nullptr));
}
PyObject* type_of(PyObject* object) { return reinterpret_cast<PyObject*>(Py_TYPE(object)); }
bool is_tensor(PyObject* object) {
  return type_of(object) == tensor_type ||
         PyType_IsSubtype(Py_TYPE(object), reinterpret_cast<PyTypeObject*>(tensor_type));
}
void require_setup() {
  if (!tensor_type) fail(Error::value, "the recorder has not been set up.");
}

// The thread's part of the context. Reading several fields from it costs one look-up of the thread.
class State {
 public:
  State() : fields_(get(context, name.__dict__)) {}

  Object operator[](const Name& field) const {
    Object found = look_up(fields_.get(), field);
    return found ? std::move(found) : get(context, field);
  }
  Object tape() const { return own(PyObject_CallNoArgs((*this)[name.tape].get())); }

  // Whether somebody has to see all of dnn's Python run.
  bool is_watched() const {
    for (const Name* watcher : {&name.shard, &name.dry_run, &name.debugging, &name.observer,
                                &name.plan_observer}) {
      const Object value = (*this)[*watcher];
      if (value.get() != Py_None && value.get() != Py_False) return true;
    }
    return false;
  }

 private:
  Object fields_;
};

// As `tensor.wrap`.
Object wrap(PyObject* array) {
  Object tensor = own(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(tensor_type), 0));
  set(tensor.get(), name._array, array);
  set(tensor.get(), name._requires_grad, Py_False);
  for (const Name* none : {&name._tape, &name.mask, &name._logits}) {
    set(tensor.get(), *none, Py_None);
  }
  return tensor;
}

// Adds an input that has been seen after the tape's last step. Returns its slot, or else null.
Object add_input(PyObject* tape, PyObject* x, PyObject* array, PyObject* key, PyObject* version) {
  const Object step = look_up(get(get(tape, name.step).get(), name.children).get(), key);
  if (!step) return nullptr;
  set(tape, name.step, step.get());
  append(tape, name.sources, x);
  append(tape, name.arrays, array);
  append(tape, name.versions, version);
  return get(step.get(), name.slot);
}

Object enter(PyObject* tape, PyObject* x) {
  const auto in_python = [&] { return call_method(tape, name.enter, x); };
  if (!holds(tape, name.trace, Py_None)) return in_python();
  const Object slots = get(tape, name.slots), id = own(PyLong_FromVoidPtr(x));
  if (Object slot = look_up(slots.get(), id.get())) {
    const bool current = equal(get(tape, name.time).get(), get(weights_clock, name.now).get());
    return current ? std::move(slot) : in_python();
  }
  const Object array = get(x, name._array), weight = get(x, name._is_weight);
  const Object tracked = get(x, name._requires_grad);
  const bool on_host = numpy::is_plain_array(array.get()) || numpy::scalar_dtype(array.get());
  const bool may_have_link = tracked.get() != Py_False && weight.get() != Py_True;
  if (!on_host || may_have_link || !holds(x, name._borrowed, Py_False)) return in_python();
  const Object key = tuple(get(array.get(), name.shape).get(), get(array.get(), name.dtype).get(),
                           tracked.get(), weight.get());
  Object slot = add_input(tape, x, array.get(), key.get(), get(x, name._version).get());
  if (!slot) return in_python();
  check(PyDict_SetItem(slots.get(), id.get(), slot.get()));
  return slot;
}

Object slot_of(PyObject* tape, PyObject* x) {
  return holds(x, name._tape, tape) ? get(x, name._slot) : enter(tape, x);
}

// `fields` is an entry of `Step.results`: a slot, a type, and pairs of an attribute and its value.
Object result(PyObject* tape, PyObject* fields) {
  Object tensor = wrap(Py_None);
  set(tensor.get(), name._tape, tape);
  set(tensor.get(), name._slot, item(fields, 0));
  set(tensor.get(), name._type, item(fields, 1));
  for (Index i = 2, count = length(fields); i < count; ++i) {
    PyObject *attribute = item(item(fields, i), 0), *value = item(item(fields, i), 1);
    if (attribute == name._requires_grad) {
      set(tensor.get(), name._requires_grad, value);
    } else {
      check(PyObject_SetAttr(tensor.get(), attribute, value));
    }
  }
  append(tape, name.tensors, own(PyWeakref_NewRef(tensor.get(), nullptr)).get());
  return tensor;
}

Object record(const State& state, PyObject* tape, PyObject* op, PyObject* inputs,
              PyObject* options) {
  const Index count = length(inputs), settings = PyDict_Size(options);
  check(settings < 0 ? -1 : 0);
  const Object key = own(PyTuple_New(2 + count + settings));
  PyTuple_SetItem(key.get(), 0, Py_NewRef(op));
  PyTuple_SetItem(key.get(), 1, state[name.recording].release());
  PyObject *option, *value;
  Py_ssize_t cursor = 0;
  for (Index i = 0; i < settings; ++i) {
    if (!PyDict_Next(options, &cursor, &option, &value)) fail(Error::value, "options changed.");
    PyTuple_SetItem(key.get(), 2 + count + i, tuple(option, value).release());
  }
  for (Index i = 0; i < count; ++i) {
    PyTuple_SetItem(key.get(), 2 + i, slot_of(tape, item(inputs, i)).release());
  }
  const Object children = get(get(tape, name.step).get(), name.children);
  Object step(Py_XNewRef(PyDict_GetItemWithError(children.get(), key.get())));
  if (!step) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_TypeError)) throw PythonError();
    PyErr_Clear();  // An option may have no hash.
    step = call_method(tape, name._first_time, key.get(), op, inputs, options);
    if (step.get() == Py_None) return step;
  }
  set(tape, name.step, step.get());
  const Object fields = get(step.get(), name.results);
  Object results;
  if (holds(step.get(), name.several, Py_False)) {
    results = result(tape, item(fields.get(), 0));
  } else {
    results = own(PyTuple_New(length(fields.get())));
    for (Index i = 0; i < length(fields.get()); ++i) {
      PyTuple_SetItem(results.get(), i, result(tape, item(fields.get(), i)).release());
    }
  }
  if (holds(step.get(), name.full, Py_True) && holds(tape, name.trace, Py_None)) {
    call_method(tape, name.flush);
  }
  return results;
}

// (tape, op, inputs, options), as `Tape.apply`.
PyObject* record_op(Arguments args) {
  require_setup();
  return record({}, args[0], args[1], own(PySequence_Tuple(args[2])).get(), args[3]).release();
}

Object scalar(const numpy::Dtype* dtype, double value) {
  Object made = own(PyType_GenericAlloc(dtype->scalar_type, 0));
  const float narrow = float(value);
  const void* bytes = dtype == float32 ? static_cast<const void*>(&narrow) : &value;
  std::memcpy(numpy::scalar_data(made.get()), bytes, dtype->width);
  return made;
}

// (op, x, other, reflected, no options), as an operator of Tensors would record it.
// Returns None unless `x` is pending, and `other` is a number or a Tensor of its float type.
PyObject* record_operator(Arguments args) {
  require_setup();
  PyObject* x = args[1];
  const Object tape = get(x, name._tape);
  if (type_of(tape.get()) != tape_type || !holds(x, name.mask, Py_None)) return Py_NewRef(Py_None);
  const State state;
  const Object type = get(x, name._type);
  PyObject* dtype = item(type.get(), 1);
  const auto* known = reinterpret_cast<const numpy::Dtype*>(dtype);
  if (state.tape() != tape || (known != float32 && known != float64)) return Py_NewRef(Py_None);
  Object other = shared(args[2]);
  if (PyFloat_CheckExact(args[2]) || PyLong_CheckExact(args[2])) {
    const double value = PyFloat_AsDouble(args[2]);
    if (value == -1 && PyErr_Occurred()) throw PythonError();
    if (!(std::abs(value) <= std::numeric_limits<float>::max())) return Py_NewRef(Py_None);
    other = wrap(scalar(known, value).get());
  } else if (!is_tensor(args[2]) || !holds(args[2], name.mask, Py_None)) {
    return Py_NewRef(Py_None);
  } else {
    const Object array = get(args[2], name._array);
    const bool alike = array.get() == Py_None ? item(get(args[2], name._type).get(), 1) == dtype
                                              : holds(array.get(), name.dtype, dtype);
    if (!alike) return Py_NewRef(Py_None);
  }
  const Object inputs = args[3] == Py_True ? tuple(other.get(), x) : tuple(x, other.get());
  return record(state, tape.get(), args[0], inputs.get(), args[4]).release();
}

// As `jumps.signatures`, for a tuple; null for what that refuses.
Object signatures(PyObject* tape, PyObject* values, PyObject* given, int depth) {
  if (depth > 32) return nullptr;
  const Index count = length(values);
  Object found = own(PyTuple_New(count));
  const auto inner = [&](Object items) { return signatures(tape, items.get(), given, depth + 1); };
  for (Index i = 0; i < count; ++i) {
    PyObject *value = item(values, i), *kind = type_of(value);
    Object entry;
    if (is_tensor(value)) {
      entry = slot_of(tape, value);
      if (PyLong_AsLong(entry.get()) < 0) return check(PyErr_Occurred() ? -1 : 0), nullptr;
      check(PyList_Append(given, value));
      const Object mask = get(value, name.mask), logits = get(value, name._logits);
      if (mask.get() != Py_None || logits.get() != Py_None) {
        const Object more = inner(tuple(mask.get(), logits.get()));
        entry = more ? tuple(entry.get(), more.get()) : nullptr;
      }
    } else if (value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
               PyFloat_CheckExact(value) || PyUnicode_CheckExact(value)) {
      entry = tuple(kind, value);
    } else if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
      if (const Object more = inner(own(PySequence_Tuple(value)))) entry = tuple(kind, more.get());
    } else if (PyDict_CheckExact(value)) {
      const Object keys = own(PySequence_Tuple(value));
      const Object more = inner(own(PySequence_Tuple(own(PyDict_Values(value)).get())));
      if (more) entry = tuple(kind, keys.get(), more.get());
    }
    if (!entry) return nullptr;
    PyTuple_SetItem(found.get(), i, entry.release());
  }
  return found;
}

// As `jumps.make`.
Object make(PyObject* form, PyObject* tape, PyObject* given, int depth) {
  if (depth > 64) fail(Error::value, "the results are nested too deeply.");
  PyObject* first = item(form, 1);
  const auto part = [&](PyObject* inner) { return make(inner, tape, given, depth + 1); };
  switch (PyLong_AsLong(item(form, 0))) {
    case 0:
      return shared(first);
    case 1:
      return own(PyObject_GetItem(given, first));
    case 2: {
      Object tensor = result(tape, first);
      if (length(form) > 2) {
        set(tensor.get(), name.mask, part(item(form, 2)).get());
        set(tensor.get(), name._logits, part(item(form, 3)).get());
      }
      return tensor;
    }
    case 3: {
      const Index count = length(form) - 2;
      Object items = own(PyTuple_New(count));
      for (Index i = 0; i < count; ++i) {
        PyTuple_SetItem(items.get(), i, part(item(form, 2 + i)).release());
      }
      const bool is_tuple = first == type_of(no_arguments);
      return is_tuple ? std::move(items)
                      : own(PyObject_CallFunctionObjArgs(first, items.get(), nullptr));
    }
    default:
      return own(PyObject_CallFunctionObjArgs(first, tape, nullptr));
  }
}

// The fields of `jumps.Outline`.
enum Outline { kEnd, kKnown, kFresh, kDecides, kSources, kFeeds, kSlots, kWritten, kChecks, kForm };

bool applies(PyObject* jump, PyObject* outline, PyObject* slots) {
  PyObject *known = item(outline, kKnown), *fresh = item(outline, kFresh);
  for (Index i = 0, count = length(known); i < count; ++i) {
    const Object slot = look_up(slots, item(item(known, i), 0));
    if (!slot || !equal(slot.get(), item(item(known, i), 1))) return false;
  }
  for (Index i = 0, count = length(fresh); i < count; ++i) {
    if (look_up(slots, item(fresh, i))) return false;
  }
  return item(outline, kDecides) == Py_False ||
         call_method(jump, name.decides_alike).get() == Py_True;
}

void take(PyObject* jump, PyObject* outline, PyObject* tape, PyObject* slots) {
  PyObject* sources = item(outline, kSources);
  if (item(outline, kFeeds) == Py_True) {
    call_method(jump, name.feed, tape);
  } else if (const Index count = length(sources)) {
    const Object tensors = get(tape, name.sources), arrays = get(tape, name.arrays);
    const Object versions = get(tape, name.versions);
    for (Index i = 0; i < count; ++i) {
      PyObject* source = item(sources, i);
      check(PyList_Append(tensors.get(), source));
      check(PyList_Append(arrays.get(), get(source, name._array).get()));
      check(PyList_Append(versions.get(), get(source, name._version).get()));
    }
  }
  const auto filled = [&](Outline field) { return PyDict_Size(item(outline, field)) > 0; };
  if (filled(kSlots)) check(PyDict_Update(slots, item(outline, kSlots)));
  if (filled(kWritten)) check(PyDict_Update(get(tape, name.written).get(), item(outline, kWritten)));
  if (filled(kChecks)) check(PyDict_Update(get(tape, name.checks).get(), item(outline, kChecks)));
  check(PyErr_Occurred() ? -1 : 0);
  set(tape, name.step, item(outline, kEnd));
}

// (owner, function, arguments), as `skipping.skip`. Returns NotImplemented if it has no jump.
PyObject* jump_if_known(Arguments args) {
  require_setup();
  const auto unknown = [] { return Py_NewRef(Py_NotImplemented); };
  const Object memo = get(args[0], name._memo);
  if (memo.get() == Py_None) return unknown();
  const Object jumps = get(memo.get(), name.jumps);
  if (PyDict_Size(jumps.get()) <= 0) return check(PyErr_Occurred() ? -1 : 0), unknown();
  const State state;
  if (state.is_watched()) return unknown();
  Object held = state.tape();
  if (held.get() == Py_None) held = own(PyObject_CallNoArgs(tape_type));
  PyObject* tape = held.get();
  if (!holds(tape, name.trace, Py_None)) return unknown();
  if (!equal(get(memo.get(), name.revision).get(), get(revision, name.current).get()) ||
      own(PyObject_CallNoArgs(get(memo.get(), name.owner).get())).get() != args[0] ||
      !equal(get(tape, name.time).get(), get(weights_clock, name.now).get())) {
    return unknown();
  }
  const Object given = own(PyList_New(0)), signature = signatures(tape, args[2], given.get(), 0);
  if (!signature) return unknown();
  const Object key = tuple(get(tape, name.step).get(), args[1], state[name.recording].get(),
                           state[name.training].get(), state[name.stream].get(), signature.get());
  const Object variants = look_up(jumps.get(), key.get()), slots = get(tape, name.slots);
  for (Index i = 0; variants && i < length(variants.get()); ++i) {
    PyObject* jump = item(variants.get(), i);
    const Object outline = get(jump, name.outline);
    if (!applies(jump, outline.get(), slots.get())) continue;
    PyObject* end = item(outline.get(), kEnd);
    if (end == Py_None) break;
    take(jump, outline.get(), tape, slots.get());
    Object results = make(item(outline.get(), kForm), tape, given.get(), 0);
    if (holds(end, name.full, Py_True) ||
        !equal(get(end, name.effects).get(), get(tape, name.settled).get())) {
      call_method(tape, name.wrap_up);
    }
    return results.release();
  }
  return unknown();
}

// Counts the Tensors in a tuple. Returns false unless all are unmasked and pending on `tape`, and all
// else is a setting or a sequence of such things.
bool count_results(PyObject* tape, PyObject* values, int& count, int depth = 0) {
  for (Index i = 0, size = length(values); i < size; ++i) {
    PyObject* value = item(values, i);
    if (type_of(value) == tensor_type) {
      const bool plain = holds(value, name.mask, Py_None) && holds(value, name._logits, Py_None);
      const bool pending = holds(value, name._tape, tape) && holds(value, name._array, Py_None);
      if (!plain || !pending) return false;
      ++count;
    } else if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
      if (depth > 2 || !count_results(tape, own(PySequence_Tuple(value)).get(), count, depth + 1)) {
        return false;
      }
    } else if (value != Py_None && !PyBool_Check(value) && !PyLong_CheckExact(value) &&
               !PyUnicode_CheckExact(value)) {
      return false;
    }
  }
  return true;
}

// (function, arguments, keywords), for a public function of `ops` on results of the open tape.
// If the call only adds ops and returns the last one's result, it becomes an edge of the trie, and
// its Python is not run again. Returns NotImplemented, having done nothing, for other arguments.
PyObject* call_on_results(Arguments args) {
  require_setup();
  const State state;
  const Object held = state.tape();
  PyObject* tape = held.get();
  if (type_of(tape) != tape_type || !holds(tape, name.trace, Py_None)) {
    return Py_NewRef(Py_NotImplemented);
  }
  const Object named = own(PySequence_Tuple(own(PyDict_Values(args[2])).get()));
  int count = 0;
  if (!count_results(tape, args[1], count) || !count_results(tape, named.get(), count) || !count ||
      state.is_watched() || state[name.exporter].get() != Py_None) {
    return Py_NewRef(Py_NotImplemented);
  }
  const Object given = own(PyList_New(0)), start = get(tape, name.step);
  const Object positional = signatures(tape, args[1], given.get(), 0);
  const Object others = signatures(tape, named.get(), given.get(), 0);
  if (!positional || !others) return Py_NewRef(Py_NotImplemented);
  const Object key = tuple(args[0], state[name.recording].get(), state[name.by_definition].get(),
                           type_of(state[name.caller].get()), positional.get(),
                           own(PySequence_Tuple(args[2])).get(), others.get());
  if (const Object end = look_up(get(start.get(), name.children).get(), key.get())) {
    set(tape, name.step, end.get());
    return result(tape, item(get(end.get(), name.results).get(), 0)).release();
  }
  Object y = own(PyObject_Call(args[0], args[1], args[2]));
  const Object end = get(tape, name.step);
  const auto stays = [&](const Name& field) {
    return equal(get(start.get(), field).get(), get(end.get(), field).get());
  };
  const bool is_last = end != start && state.tape() == held && type_of(y.get()) == tensor_type &&
                       count_results(tape, tuple(y.get()).get(), count) &&
                       equal(get(y.get(), name._slot).get(), get(end.get(), name.slot).get());
  if (is_last && stays(name.input_count) && stays(name.effects) &&
      holds(end.get(), name.full, Py_False)) {
    check(PyDict_SetItem(get(start.get(), name.children).get(), key.get(), end.get()));
  }
  return y.release();
}

void find_slot(Name& attribute, const char* text, PyTypeObject* type) {
  const auto* member = static_cast<const PyMemberDef*>(PyType_GetSlot(type, Py_tp_members));
  for (; member && member->name; ++member) {
    if (member->type == T_OBJECT_EX && member->flags == 0 && !std::strcmp(member->name, text)) {
      Py_INCREF(reinterpret_cast<PyObject*>(type));
      attribute.home = type, attribute.offset = member->offset;
    }
  }
}

// (the classes Tensor, Tape and others, the context, the weights' clock, the revision's module)
PyObject* recorder_setup(Arguments args) {
  const Object classes = to_tuple(args[0], "the classes", 5);
  std::vector<PyTypeObject*> types;
  for (Index i = 0; i < length(classes.get()); ++i) {
    PyObject* given = item(classes.get(), i);
    types.push_back(reinterpret_cast<PyTypeObject*>(given));
    // Zeroed memory must be a valid instance, as it is of a class that `object.__new__` makes.
    if (!PyType_Check(given) || !(PyType_GetFlags(types[i]) & Py_TPFLAGS_HEAPTYPE) ||
        PyType_GetSlot(types[i], Py_tp_new) != PyType_GetSlot(&PyBaseObject_Type, Py_tp_new)) {
      fail(Error::type, "expected a plain Python class; got " + describe(given) + ".");
    }
  }
#define DNN_FIND(text)                                           \
  name.text = {own(PyUnicode_InternFromString(#text)).release()}; \
  for (PyTypeObject * type : types) find_slot(name.text, #text, type);
  DNN_NAMES(DNN_FIND)
  float32 = numpy::find_dtype(own(PyUnicode_FromString("float32")).get());
  float64 = numpy::find_dtype(own(PyUnicode_FromString("float64")).get());
  no_arguments = own(PyTuple_New(0)).release();
  context = Py_NewRef(args[1]);
  weights_clock = Py_NewRef(args[2]);
  revision = Py_NewRef(args[3]);
  tape_type = Py_NewRef(item(classes.get(), 1));
  tensor_type = Py_NewRef(item(classes.get(), 0));
  return Py_NewRef(Py_None);
}

}  // namespace

std::vector<Binding> recorder_bindings() {
  return {
      {"recorder_setup", 4, recorder_setup},
      {"record_op", 4, record_op},
      {"record_operator", 5, record_operator},
      {"jump_if_known", 3, jump_if_known},
      {"call_on_results", 3, call_on_results},
  };
}

}  // namespace dnn
