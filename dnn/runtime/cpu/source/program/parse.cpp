// Reads a program from Python, and checks all that running it takes on trust.
#include <climits>

#include "parser.h"

namespace dnn {
namespace {

// Far beyond any real array, and small enough that sums of a few offsets cannot overflow.
constexpr Index kMaxBytes = Index(1) << 46;
// What an instruction costs however small it is.
constexpr double kFixedWork = 200;

Place place_of(const View& view) { return {view.buffer, view.offset}; }

// Where b is the same for the last axes of the batch, they become more rows of one product.
void describe_batch(const View& a, const View& b, MatmulShape& s) {
  for (int axis = 0; axis < a.rank() - 2; ++axis) {
    const MatmulShape::BatchAxis next{a.shape[axis], a.strides[axis] / 4, b.strides[axis] / 4};
    if (next.count > 1) s.batch.push_back(next);
  }
  while (!s.batch.empty() && s.batch.back().b_step == 0) {
    const MatmulShape::BatchAxis last = s.batch.back();
    if (s.rows == 1) s.a_steps[0] = last.a_step;
    if (last.a_step != s.rows * s.a_steps[0]) break;
    s.rows *= last.count;
    s.batch.pop_back();
  }
}

MatmulInstruction parse_matmul(Parser& parser, PyObject* instruction) {
  const Items items(instruction, "a matmul", 8);
  const auto optional = [&](PyObject* item) {
    return item == Py_None ? View{} : parser.read(item);
  };
  const View a = parser.read(items[2]), b = parser.read(items[3]);
  const View bias = optional(items[4]), addend = optional(items[5]), out = parser.write(items[1]);
  const bool packed = to_flag(items[7]);
  for (const View* view : {&a, &b, &bias, &addend, &out}) {
    const bool fits = view->buffer < 0 || (type_of(view->dtype) == Type::float32 && view->size > 0);
    parser.require(fits, "a matmul takes float32 views that are not empty", instruction);
  }
  const int rank = out.rank();
  parser.require(rank >= 2 && a.rank() == rank && out.contiguous,
                 "a matmul needs a contiguous result of a's rank, which is 2 or more", instruction);
  MatmulShape s{{}, out.shape[rank - 2], a.shape[rank - 1], out.shape[rank - 1]};
  std::vector<Index> b_shape = out.shape;
  b_shape[rank - 2] = s.depth;
  const bool agree =
      std::equal(a.shape.begin(), a.shape.end() - 1, out.shape.begin()) &&
      (packed ? rank == 2 && b.contiguous : b.shape == b_shape) &&
      (bias.buffer < 0 || (bias.contiguous && bias.rank() == 1 && bias.size == s.columns)) &&
      (addend.buffer < 0 || (addend.contiguous && addend.shape == out.shape));
  parser.require(agree, "the shapes or strides of a matmul do not agree", instruction);
  for (int i = 0; i < 2; ++i) {
    // Any step is right along an axis of size 1, and the kernels are fastest with this one.
    const int axis = rank - 2 + i;
    s.a_steps[i] = a.shape[axis] == 1 ? 1 : a.strides[axis] / 4;
    s.b_steps[i] = packed || b.shape[axis] == 1 ? 1 : b.strides[axis] / 4;
  }
  describe_batch(a, b, s);
  parser.program.has_packed |= packed;
  return {
      std::move(s),     place_of(out),           place_of(a),         place_of(b), place_of(bias),
      place_of(addend), to_activation(items[6]), packed ? b.size : -1};
}

CallInstruction parse_call(Parser& parser, PyObject* instruction) {
  const Items items(instruction, "a call", 4);
  const Items arguments(items[2], "arguments"), results(items[3], "results");
  parser.require(PyCallable_Check(items[1]), "a call needs a function", items[1]);
  CallInstruction call{Object(Py_NewRef(items[1])), std::vector<View>(arguments.size()), {}};
  for (Index i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == Py_None) continue;
    // A function that works in place may be the first to write its argument.
    call.arguments[i] = results.size() ? parser.read(arguments[i]) : parser.view(arguments[i]);
    parser.use(call.arguments[i].buffer);
    parser.program.buffers[call.arguments[i].buffer].exposed = true;
  }
  for (Index i = 0; i < results.size(); ++i) {
    call.results.push_back(results[i] == Py_None ? -1 : parser.buffer(results[i]));
    if (results[i] == Py_None) continue;
    BufferPlan& buffer = parser.program.buffers[call.results.back()];
    parser.require(call.results.back() >= parser.program.input_count && buffer.first_use < 0,
                   "the result of a call must be a new buffer", results[i]);
    parser.use(call.results.back());
    buffer.storage = Storage::returned;
  }
  return call;
}

CheckInstruction parse_check(Parser& parser, PyObject* instruction) {
  const View flag = parser.read(Items(instruction, "a check", 2)[1]);
  parser.require(type_of(flag.dtype) == Type::boolean && flag.size == 1, "a check takes one bool",
                 instruction);
  return {place_of(flag)};
}

void parse_instruction(Parser& parser, PyObject* object, Instruction& instruction) {
  const Items items(object, "an instruction");
  const std::string_view kind = items.size() > 0 ? parser.name(items[0]) : "";
  instruction.work = kFixedWork;
  if (kind == "map") {
    instruction.work += instruction.action.emplace<Map>(parse_map(parser, object)).work;
  } else if (kind == "matmul") {
    auto& matmul = instruction.action.emplace<MatmulInstruction>(parse_matmul(parser, object));
    instruction.work += matmul.shape.work();
  } else if (kind == "call") {
    instruction.action.emplace<CallInstruction>(parse_call(parser, object));
  } else {
    parser.require(kind == "check", "an instruction is a map, matmul, call or check", object);
    instruction.action.emplace<CheckInstruction>(parse_check(parser, object));
  }
}

void parse_results(Parser& parser, const Items& results) {
  for (Index i = 0; i < results.size(); ++i) {
    View view = parser.read(results[i]);
    BufferPlan& buffer = parser.program.buffers[view.buffer];
    parser.require(view.whole && view.buffer >= parser.program.input_count && !buffer.is_result,
                   "a result must be the whole of a buffer of its own, and no input", results[i]);
    buffer.is_result = buffer.exposed = true;
    parser.program.results.push_back(std::move(view));
  }
}

}  // namespace

Items::Items(PyObject* object, const char* name, Index length)
    : tuple_(to_tuple(object, name, length)), size_(PyTuple_Size(tuple_.get())) {}

Items::~Items() = default;

Type type_of(const numpy::Dtype* dtype) {
  const Index width = dtype->width;
  if (dtype->kind == 'f' && (width == 4 || width == 8))
    return width == 4 ? Type::float32 : Type::float64;
  if (dtype->kind == 'i' && width >= 4) return width == 4 ? Type::int32 : Type::int64;
  if (dtype->kind == 'u' && width == 1) return Type::uint8;
  return dtype->kind == 'b' ? Type::boolean : Type::other;
}

void Parser::reject(const char* problem, PyObject* got) const {
  const bool inside = current < int(program.instructions.size());
  const std::string where = inside ? "in instruction " + std::to_string(current) + ", " : "";
  fail(Error::value, where + problem + "; got " + describe(got) + ".");
}

std::string_view Parser::name(PyObject* object) const {
  Index length = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object, &length);
  require(text, "a name must be a string", object);
  return {text, std::size_t(length)};
}

std::vector<Index> Parser::shape(PyObject* object) const {
  const Items items(object, "a shape");
  require(items.size() <= kMaxAxes, "a shape has too many axes", object);
  std::vector<Index> shape(items.size());
  Index product = 1;
  for (Index axis = 0; axis < items.size(); ++axis) {
    shape[axis] = to_integer(items[axis], "a shape", 0, kMaxBytes);
    const bool overflows =
        __builtin_mul_overflow(product, std::max<Index>(shape[axis], 1), &product);
    require(!overflows && product <= kMaxBytes, "a shape is too large", object);
  }
  return shape;
}

int Parser::buffer(PyObject* object) const {
  return int(to_integer(object, "a buffer's number", 0, Index(sizes.size()) - 1));
}

View Parser::view(PyObject* object) const {
  const Items items(object, "a view", 5);
  View view{buffer(items[0]), numpy::find_dtype(items[1])};
  require(view.dtype, "a view needs the name of a numeric dtype", items[1]);
  const Index width = view.dtype->width;
  view.offset = to_integer(items[2], "an offset", -kMaxBytes, kMaxBytes) * width;
  view.shape = shape(items[3]);
  view.strides.resize(view.rank());
  const Items strides(items[4], "strides", view.rank());
  const bool empty = std::count(view.shape.begin(), view.shape.end(), 0) > 0;
  if (empty) view.offset = 0;
  Index low = view.offset, high = view.offset;
  view.size = 1, view.contiguous = true;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    Index stride = to_integer(strides[axis], "strides", -kMaxBytes, kMaxBytes) * width, reach;
    if (empty || view.shape[axis] == 1) {
      stride = 0;
    } else {
      const bool overflows = __builtin_mul_overflow(stride, view.shape[axis] - 1, &reach);
      require(!overflows && -kMaxBytes <= reach && reach <= kMaxBytes, "a view leaves its buffer",
              object);
      (reach < 0 ? low : high) += reach;
      view.contiguous &= stride == view.size * width;
    }
    view.strides[axis] = stride;
    view.size *= view.shape[axis];
  }
  require(empty || (low >= 0 && high + width <= sizes[view.buffer]), "a view leaves its buffer",
          object);
  view.whole = view.contiguous && view.size * width == sizes[view.buffer];
  Index& alignment = program.buffers[view.buffer].alignment;
  alignment = std::max(alignment, view.dtype->alignment);
  return view;
}

void Parser::use(int number, bool writes) {
  BufferPlan& buffer = program.buffers[number];
  if (buffer.first_use < 0) buffer.first_use = current;
  buffer.last_use = current;
  if (writes) buffer.last_write = current;
  if (current < program.given_instructions) {
    program.instructions[current].touches.push_back({number, writes});
  }
}

View Parser::read(PyObject* object) {
  View found = view(object);
  const BufferPlan& buffer = program.buffers[found.buffer];
  require(found.buffer < program.input_count || buffer.first_use >= 0 || buffer.bytes == 0,
          "a buffer is read before it is written", object);
  use(found.buffer);
  return found;
}

View Parser::write(PyObject* object) {
  View found = view(object);
  use(found.buffer, true);
  return found;
}

std::unique_ptr<Program> parse_program(PyObject* const* arguments) {
  const Items sizes(arguments[0], "sizes"), instructions(arguments[2], "instructions");
  auto program = std::make_unique<Program>();
  Parser parser(*program);
  parser.require(std::max(sizes.size(), instructions.size()) < INT_MAX, "a program is too long",
                 Py_None);
  parser.sizes.resize(sizes.size());
  program->buffers = std::vector<BufferPlan>(sizes.size());
  for (Index i = 0; i < sizes.size(); ++i) {
    program->buffers[i].bytes = parser.sizes[i] = to_integer(sizes[i], "sizes", 0, kMaxBytes);
  }
  program->input_count = int(to_integer(arguments[1], "input_count", 0, sizes.size()));
  program->instructions = std::vector<Instruction>(instructions.size());
  program->given_instructions = int(instructions.size());
  parser.maps.resize(instructions.size());
  for (Instruction& instruction : program->instructions) {
    instruction.origin = parser.current;
    parse_instruction(parser, instructions[parser.current], instruction);
    ++parser.current;
  }
  parse_results(parser, Items(arguments[3], "results"));
  share_small_instructions(parser);
  return program;
}

}  // namespace dnn
