// The contract between the interpreter of maps and its loops over one tile. A map is a fused
// elementwise program, and a tile is a part of it that fits the first-level cache.
#pragma once

enum class Type { float32, float64, int32, int64, boolean, uint8, other };

// A boolean of NumPy's. Unlike `bool`, it may hold any byte.
enum class Boolean : std::uint8_t {};

// An operation may read and write up to the next multiple of this many elements, so it has no tail.
constexpr Index kBlock = 32;

// A step as part of a chain, which holds the last result in the processor's registers.
struct Link {
  // A binary operation takes the held value and one other, and adds kTile or kUniform to its code.
  enum Code {
    none,
    negative,
    square,
    root,
    absolute,
    relu,
    add,
    multiply = add + 2,
    subtract = add + 4,
    subtract_from = add + 6,
    divide = add + 8,
    divide_into = add + 10,
  };
  static constexpr int kTile = 0, kUniform = 1;

  int code;
  int loaded;  // the value to hold first, or -1 to go on with the last result
  int other;
  bool stores;
};

struct Step;

// `values` holds the address of this tile of each value.
using StepFunction = void (*)(const Step&, char* const* values, Index count);

struct Operation {
  const char* name;
  Type operand, result;  // `operand` is the type of the last one
  int arity;
  float work;  // for each element
  StepFunction function;
  Link::Code link = Link::none;
};

struct Step {
  // Null if the operation is the instruction set's own, where it is number `vectorized`.
  StepFunction function;
  int vectorized;
  int result, operands[3];
  // Applied to an operand's index: all ones, or zero if it is one block of equal elements.
  Index masks[3];
  Activation activation;
  double slope;  // the activation's, unrounded
  Link link;
  int chain_length;  // how many steps run together from here, which is 1 outside a chain
};

enum class Fold { sum, max, min };

// Each folds a contiguous table into totals. A total has the table's type, except that float32 is
// summed in float64.
struct Folder {
  using Function = void (*)(char* totals, const char* table, Index rows, Index columns);

  Function each_row, each_column;
};

// One loop of a copy. The steps are in bytes.
struct CopyLoop {
  Index count, to_step, from_step;
};

struct TileKernels {
  const Operation* operations;  // in the same order for every instruction set
  int operation_count;
  StepFunction run_chain;
  Folder float_folders[3];  // in the order of Fold
  void (*copy_plane)(char* to, const char* from, int width, CopyLoop outer, CopyLoop inner);
};
