// Runs a program once. All that changes is held here, so threads may share the program.
#include <chrono>
#include <cstring>
#include <exception>

#include "../bindings.h"
#include "program.h"

namespace dnn {
namespace {

// Python's memory can be freed only with the GIL. This much is worth taking that back for.
constexpr Index kMaxDeferredBytes = 256 << 10;

// Lets go of the GIL for as long as it lives, if asked to.
class Unlocked {
 public:
  explicit Unlocked(bool wanted) : state_(wanted ? PyEval_SaveThread() : nullptr) {}
  ~Unlocked() { lock(); }

  bool holds_gil() const { return !state_; }

  template <class Body>
  void with_gil(const Body& body) {
    lock();
    body();
    state_ = PyEval_SaveThread();
  }

 private:
  void lock() {
    if (state_) taking_gil([this] { PyEval_RestoreThread(state_); });
  }

  PyThreadState* state_;
};

using Clock = std::chrono::steady_clock;

class Execution {
 public:
  Execution(const Program& program, double* seconds)
      : program_(program),
        kernels_(kernels()),
        name_(current_kernel),
        seconds_(seconds),
        arena_(program.arena_bytes / Index(sizeof(float))),
        data_(program.buffers.size()),
        owners_(program.buffers.size()) {
    ASAN_POISON_MEMORY_REGION(arena_.data(), program.arena_bytes);
  }

  Object run(PyObject* inputs) {
    take_inputs(inputs);
    if (program_.has_packed) check_packed_kernels();
    for (const Segment& segment : program_.segments) {
      for (int number : segment.arrays) allocate_array(number);
      const Instruction& first = program_.instructions[segment.begin];
      if (const auto* call = std::get_if<CallInstruction>(&first.action)) {
        Unlocked locked(false);
        perform(segment.begin, locked, [&] { return run_call(*call, segment.begin), true; });
      } else if (!run_native(segment)) {
        return Object(Py_NewRef(Py_None));
      }
      drop_deferred();
    }
    return take_results();
  }

 private:
  // What keeps a buffer's memory alive. A large one gets its object only when Python is to see it.
  struct Owner {
    Object object;
    std::unique_ptr<Buffer> memory;
  };

  [[noreturn]] void reject(Error error, int number, const std::string& problem) const {
    current_kernel = name_;
    const char* what = number < program_.input_count ? "input " : "the result for buffer ";
    fail(error, what + std::to_string(number) + " must " + problem + ".");
  }

  // Makes an array or a scalar the memory of a buffer. Returns false if it had to be copied.
  bool adopt(int number, PyObject* object) {
    const BufferPlan& buffer = program_.buffers[number];
    const numpy::Dtype* scalar =
        numpy::is_plain_array(object) ? nullptr : numpy::scalar_dtype(object);
    const numpy::Ndarray* array = scalar ? nullptr : numpy::as_array(object);
    if (!scalar && (!array || array->dtype->holds_objects())) {
      reject(Error::type, number, "be a NumPy array or scalar of numbers; got " + describe(object));
    }
    const Index bytes = scalar ? scalar->width : array->bytes();
    if (bytes != buffer.bytes) {
      reject(Error::shape, number,
             "have " + std::to_string(buffer.bytes) + " bytes; got " + std::to_string(bytes));
    }
    data_[number] = scalar ? numpy::scalar_data(object) : array->data;
    owners_[number].object.reset(Py_NewRef(object));
    const bool aligned = (std::uintptr_t(data_[number]) & (buffer.alignment - 1)) == 0;
    if (aligned && (scalar || (array->flags & numpy::kContiguous && !array->dtype->swapped()))) {
      return true;
    }
    replace_by_copy(number);
    return false;
  }

  void own_array(int number, Object array) {
    data_[number] = numpy::as_array(array.get())->data;
    owners_[number].object = std::move(array);
  }

  void replace_by_copy(int number) {
    const Object original = std::move(owners_[number].object);
    if (const auto* array = numpy::as_array(original.get()))
      return own_array(number, numpy::copy(array));
    allocate_array(number);
    std::memcpy(data_[number], numpy::scalar_data(original.get()), program_.buffers[number].bytes);
  }

  bool is_writable(int number) const {
    PyObject* owner = owners_[number].object.get();
    const numpy::Ndarray* array = numpy::as_array(owner);
    return array ? array->flags & numpy::kWritable : block_bytes(owner) >= 0;
  }

  void take_inputs(PyObject* inputs) {
    const Object items = to_tuple(inputs, "inputs", program_.input_count);
    for (int number = 0; number < program_.input_count; ++number) {
      const BufferPlan& buffer = program_.buffers[number];
      if (buffer.storage != Storage::input) continue;
      const bool in_place = adopt(number, PyTuple_GetItem(items.get(), number));
      if (buffer.last_write >= 0 && buffer.bytes > 0 && !(in_place && is_writable(number))) {
        reject(Error::value, number, "be writable, aligned and C-contiguous");
      }
    }
  }

  // The layout of a packed kernel depends on the instruction set, which may change between runs.
  void check_packed_kernels() const {
    for (const Instruction& instruction : program_.instructions) {
      const auto& halves = instruction.halves;
      const Kernel& kernel = halves.empty() ? instruction.action : halves[0];
      const auto* matmul = std::get_if<MatmulInstruction>(&kernel);
      if (!matmul || matmul->packed_floats < 0) continue;
      const PackedShape packed = kernels_.packed_shape(matmul->shape.columns);
      if (matmul->packed_floats !=
          checked_product({packed.panels, matmul->shape.depth, packed.width})) {
        fail(Error::shape, "a kernel was not packed for this shape and instruction set.");
      }
    }
  }

  void allocate_array(int number) {
    const BufferPlan& buffer = program_.buffers[number];
    const View* form = buffer.form;
    own_array(number, form ? numpy::empty(form->dtype, form->rank(), form->shape.data())
                           : numpy::empty(numpy::byte_dtype(), 1, &buffer.bytes));
  }

  void allocate(int number, Unlocked& unlocked) {
    const BufferPlan& buffer = program_.buffers[number];
    if (buffer.storage == Storage::arena) {
      data_[number] = reinterpret_cast<char*>(arena_.data()) + buffer.arena_offset;
      ASAN_UNPOISON_MEMORY_REGION(data_[number], buffer.bytes);
    } else if (buffer.storage == Storage::block) {
      if (deferred_bytes_ > kMaxDeferredBytes) unlocked.with_gil([this] { drop_deferred(); });
      owners_[number].memory = std::make_unique<Buffer>(divide_up(buffer.bytes, sizeof(float)));
      data_[number] = reinterpret_cast<char*>(owners_[number].memory->data());
    }
  }

  void release(int number, const Unlocked& unlocked) {
    const BufferPlan& buffer = program_.buffers[number];
    if (buffer.storage == Storage::arena) {
      ASAN_POISON_MEMORY_REGION(data_[number], buffer.bytes);
      return;
    }
    Owner& owner = owners_[number];
    owner.memory.reset();
    if (unlocked.holds_gil()) return owner.object.reset();
    if (owner.object) deferred_.push_back(number), deferred_bytes_ += buffer.bytes;
  }

  void drop_deferred() {
    for (int number : deferred_) owners_[number].object.reset();
    deferred_.clear(), deferred_bytes_ = 0;
  }

  // Returns what `action` does, which is whether to go on.
  template <class Action>
  bool perform(int index, Unlocked& unlocked, const Action& action) {
    const Instruction& instruction = program_.instructions[index];
    const Clock::time_point start = now();
    for (int number : instruction.allocated) allocate(number, unlocked);
    const bool passed = action();
    for (int number : instruction.released) release(number, unlocked);
    count_time(instruction, start);
    return passed;
  }

  Clock::time_point now() const { return seconds_ ? Clock::now() : Clock::time_point(); }

  void count_time(const Instruction& instruction, Clock::time_point start) {
    if (!seconds_) return;
    seconds_[instruction.origin] += std::chrono::duration<double>(now() - start).count();
  }

  void run_stage(const Instruction* begin, const Instruction* end, Unlocked& unlocked) {
    for (const Instruction* i = begin; i != end; ++i) {
      for (int number : i->allocated) allocate(number, unlocked);
    }
    std::exception_ptr errors[2];
    parallel_tasks(2, 2, [&](Index thread, int) {
      try {
        for (const Instruction* i = begin; i != end; ++i) {
          if (i->halves.empty() && i->thread != thread) continue;
          const Clock::time_point start = now();
          run_kernel(i->halves.empty() ? i->action : i->halves[thread]);
          if (i->halves.empty() || thread == 0) count_time(*i, start);
        }
      } catch (const std::exception&) {
        errors[thread] = std::current_exception();
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
    for (const Instruction* i = begin; i != end; ++i) {
      for (int number : i->released) release(number, unlocked);
    }
    // A buffer that is still alive may lie where one of those did.
    for (const Instruction* i = begin; i != end; ++i) {
      for (int number : i->allocated) {
        const BufferPlan& buffer = program_.buffers[number];
        if (buffer.storage == Storage::arena && buffer.last_use >= begin->stage_end) {
          ASAN_UNPOISON_MEMORY_REGION(data_[number], buffer.bytes);
        }
      }
    }
  }

  bool run_native(const Segment& segment) {
    Unlocked unlocked(segment.work >= kWorkPerThread);
    const FlushDenormals flush;
    const Instruction* const all = program_.instructions.data();
    for (int i = segment.begin; i < segment.end; i = std::max(i + 1, all[i].stage_end)) {
      if (all[i].stage_end) {
        run_stage(all + i, all + all[i].stage_end, unlocked);
      } else if (!perform(i, unlocked, [&] { return run_kernel(all[i].action); })) {
        return false;
      }
    }
    return true;
  }

  float* floats(Place place) const {
    return place.buffer < 0 ? nullptr
                            : reinterpret_cast<float*>(data_[place.buffer] + place.offset);
  }

  bool run_kernel(const Kernel& kernel) const {
    if (const auto* map = std::get_if<Map>(&kernel)) {
      run_map(*map, kernels_.tiles, data_.data());
    } else if (const auto* m = std::get_if<MatmulInstruction>(&kernel)) {
      kernels_.matmul(m->shape, {floats(m->a), floats(m->b), floats(m->bias), m->activation,
                                 floats(m->out), floats(m->addend), m->packed_floats >= 0});
    } else {
      const Place flag = std::get_if<CheckInstruction>(&kernel)->flag;
      return data_[flag.buffer][flag.offset] == 0;
    }
    return true;
  }

  Object expose(const View& view) {
    Owner& owner = owners_[view.buffer];
    if (owner.memory) {
      owner.object = make_block(std::move(owner.memory), program_.buffers[view.buffer].bytes);
    }
    if (!owner.object) allocate_array(view.buffer);  // It is empty, and nothing wrote it.
    PyObject* object = owner.object.get();
    if (view.whole && numpy::is_plain_array(object)) {
      const numpy::Ndarray* array = numpy::as_array(object);
      const bool same = array->dtype == view.dtype && array->rank == view.rank() &&
                        std::equal(view.shape.begin(), view.shape.end(), array->shape);
      if (same) return Object(Py_NewRef(object));
    }
    return numpy::view(view.dtype, view.rank(), view.shape.data(),
                       view.contiguous ? nullptr : view.strides.data(),
                       data_[view.buffer] + view.offset, object, is_writable(view.buffer));
  }

  Object invoke(const CallInstruction& call) {
    const Object arguments = own(PyTuple_New(call.arguments.size()));
    for (std::size_t i = 0; i < call.arguments.size(); ++i) {
      const View& view = call.arguments[i];
      PyTuple_SetItem(arguments.get(), i,
                      view.buffer < 0 ? Py_NewRef(Py_None) : expose(view).release());
    }
    return own(
        taking_gil([&] { return PyObject_Call(call.function.get(), arguments.get(), nullptr); }));
  }

  void adopt_results(const CallInstruction& call, Object returned) {
    const bool several = PyTuple_Check(returned.get()) || PyList_Check(returned.get());
    if (several || call.results.size() > 1) {
      current_kernel = name_;
      returned = to_tuple(returned.get(), "what a call returns", call.results.size());
    }
    for (std::size_t i = 0; i < call.results.size(); ++i) {
      if (call.results[i] < 0) continue;
      adopt(call.results[i], several ? PyTuple_GetItem(returned.get(), i) : returned.get());
    }
  }

  // A function may return an array that it keeps, or a view of an argument.
  void make_private(int number) {
    const numpy::Ndarray* array = numpy::as_array(owners_[number].object.get());
    if (!array || !is_writable(number) || !numpy::is_sole_owner(array)) replace_by_copy(number);
  }

  // Whether a call's result lies in one of its arguments, which a later instruction may change.
  bool aliases_argument(int number, const CallInstruction& call, int index) const {
    for (const View& view : call.arguments) {
      if (view.buffer < 0) continue;
      const BufferPlan& argument = program_.buffers[view.buffer];
      const auto distance = std::uintptr_t(data_[number]) - std::uintptr_t(data_[view.buffer]);
      if (argument.last_write > index && distance < std::uintptr_t(argument.bytes)) return true;
    }
    return false;
  }

  void run_call(const CallInstruction& call, int index) {
    if (call.results.empty()) return void(invoke(call));
    adopt_results(call, invoke(call));
    for (int number : call.results) {
      if (number < 0) continue;
      if (program_.buffers[number].last_write > index || aliases_argument(number, call, index)) {
        make_private(number);
      }
    }
  }

  Object take_results() {
    Object list = own(PyList_New(0));
    for (const View& view : program_.results) {
      if (program_.buffers[view.buffer].storage == Storage::returned) make_private(view.buffer);
    }
    for (const View& view : program_.results) {
      if (PyList_Append(list.get(), expose(view).get()) != 0) throw PythonError();
    }
    return list;
  }

  const Program& program_;
  const Kernels& kernels_;
  const char* name_;  // of the binding, since a call may enter others
  double* seconds_;
  const Buffer arena_;
  std::vector<char*> data_;
  std::vector<Owner> owners_;
  std::vector<int> deferred_;
  Index deferred_bytes_ = 0;
};

}  // namespace

Object run_program(const Program& program, PyObject* inputs, double* seconds) {
  return Execution(program, seconds).run(inputs);
}

}  // namespace dnn
