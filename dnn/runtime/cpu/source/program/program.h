// A program: the instructions of one plan, checked, with a place and a lifetime for each buffer.
#pragma once

#include <variant>

#include "../numpy_api.h"
#include "map.h"

namespace dnn {

// Part of a buffer, as an array. The offset and strides are in bytes.
struct View {
  int buffer = -1;  // -1 stands for None
  numpy::Dtype* dtype = nullptr;
  Index offset = 0, size = 0;
  std::vector<Index> shape, strides;
  bool contiguous = false;
  bool whole = false;  // whether it is contiguous and covers its buffer

  int rank() const { return int(shape.size()); }
};

// The start of an operand that needs no more description.
struct Place {
  int buffer = -1;
  Index offset = 0;
};

struct MatmulInstruction {
  MatmulShape shape;
  Place out, a, b, bias, addend;
  Activation activation;
  Index packed_floats;  // the size of b if it is packed, and otherwise -1
};

struct CallInstruction {
  Object function;
  std::vector<View> arguments;
  std::vector<int> results;  // -1 for one that is ignored
};

struct CheckInstruction {
  Place flag;
};

using Kernel = std::variant<CheckInstruction, Map, MatmulInstruction, CallInstruction>;

// A use of a buffer by an instruction.
struct Touch {
  int buffer;
  bool writes = false;      // by a map or a product
  bool own_halves = false;  // whether each of its `halves` keeps to that half of the buffer
};

struct Instruction {
  Kernel action;
  int origin = 0;  // its number among the instructions that were given
  double work = 0;
  std::vector<Touch> touches;
  // The buffers that begin and end their lives here.
  std::vector<int> allocated, released;

  // On the first instruction of a stage that two threads share: where that ends.
  int stage_end = 0;
  // In such a stage, what each thread does. If there are none, `thread` does the `action`.
  std::vector<Kernel> halves;
  int thread = 0;
};

// Larger buffers come one by one from the cache, where kernels and results can reuse them.
constexpr Index kMaxArenaBuffer = 64 << 10;

enum class Storage {
  unused,
  input,
  returned,  // by a call
  arena,     // small, and never seen by Python
  array,     // small, in an ndarray of its own
  block,     // large, from the cache of recycled memory
};

struct BufferPlan {
  Index bytes = 0, alignment = 1;
  Storage storage = Storage::unused;
  int first_use = -1, last_use = -1;  // instructions' numbers
  int last_write = -1;                // by a map or a product
  bool exposed = false;               // to a call, or as a result
  bool is_result = false;
  Index arena_offset = 0;
  const View* form = nullptr;  // a whole view that Python will be given, if there is one
};

// Instructions that run without the GIL, or one call.
struct Segment {
  int begin, end;
  double work;
  std::vector<int> arrays;  // the buffers to allocate beforehand, since that needs the GIL
};

struct Program {
  std::vector<BufferPlan> buffers;
  int input_count = 0, given_instructions = 0;
  std::vector<Instruction> instructions;
  std::vector<View> results;

  std::vector<Segment> segments;
  Index arena_bytes = 0;
  double peak_bytes = 0;
  bool has_packed = false;
};

// The arguments are those of `make_program`.
std::unique_ptr<Program> parse_program(PyObject* const* arguments);

// Fills in the storage of the buffers, their lifetimes, and the segments.
void plan_memory(Program& program);

// Returns the list of results, or None. `seconds` is null, or has a zero for each instruction.
Object run_program(const Program& program, PyObject* inputs, double* seconds);

}  // namespace dnn
