// A map: a fused elementwise program with reductions, which is interpreted one tile at a time.
#pragma once

#include <string_view>
#include <vector>

#include "../kernels.h"

namespace dnn {

constexpr int kMaxAxes = 64;  // NumPy's limit

inline int width_of(Type type) {
  constexpr int kWidths[] = {4, 8, 4, 8, 1, 1};
  return kWidths[int(type)];
}

// An operation, and its number in the instruction set's table, or -1 if it is not from there.
struct KnownOperation {
  const Operation* operation;
  int vectorized;
};

const std::vector<KnownOperation>& known_operations();

// Its `operation` is null if there is none.
KnownOperation find_operation(std::string_view name, Type operand, Type result);

// For every type but float32, whose folders are the instruction set's.
Folder plain_folder(Type type, Fold fold);

// The bytes of a number of any type.
struct Scalar {
  alignas(8) char bytes[8];
};

Scalar identity_of(Type type, Fold fold);

// A map as its caller states it, already checked. Values are numbered: the reads, then the code.
struct MapSource {
  struct Operand {
    int value, buffer;
    Type type;
    Index offset;
    std::vector<Index> strides;
  };

  struct Statement {
    KnownOperation known;  // none for a constant
    Type type;
    Step step;
    Scalar constant;
  };

  struct Reduction {
    int value, buffer;
    Type type;
    Index offset;
    Fold fold;
    bool mean;
  };

  std::vector<Index> shape;
  std::uint64_t reduced_axes = 0;  // a bit for each
  std::vector<Operand> reads, writes;
  std::vector<Statement> code;
  std::vector<Reduction> reductions;
};

// A map as it runs. A tile is a box in the map's shape, and a register holds one in row-major
// order.
struct Map {
  // An axis that is cut into several tiles.
  struct Cut {
    int axis;
    Index size, extent, count;
  };

  // A loop within a tile, over extents[axis] * factor elements.
  struct Loop {
    int axis;
    Index factor, step;
  };

  // How the tiles lie in a buffer. Offsets and steps are in bytes.
  struct Access {
    int value, buffer, width;
    Index offset;
    Index readable = 0;        // how far the buffer may be read, by a tile that ends within a block
    bool direct;               // whether operations use the buffer itself, and not a register
    std::vector<Loop> loops;   // outermost first
    std::vector<Index> steps;  // from one tile to the next along each cut
  };

  // A value that is the same everywhere. It is found once, and fills one block.
  struct Uniform {
    enum { constant, read, computed } origin;
    int value, width;
    Index source;  // the number of its constant, buffer or step
    Index offset;
  };

  std::vector<Index> extents;  // of a whole tile
  std::vector<Cut> cuts;       // the kept axes, then the reduced ones
  Index size = 0, groups = 1;  // a group is the tiles that reduce to the same results
  Index tiles_per_group = 1;

  std::vector<Uniform> uniforms;
  std::vector<Scalar> constants;
  std::vector<Step> uniform_steps, steps;
  std::vector<Access> reads, writes;
  bool only_copies = false;  // from its one read to its one write, with no register

  std::vector<MapSource::Reduction> reductions;
  Access results{};  // of every reduction, in elements
  Index results_per_tile = 0, terms = 1;

  // Where each value's register lies in a thread's scratch memory, and -1 for a uniform.
  std::vector<Index> registers;
  Index totals_offset = 0, scratch_bytes = 0;
  double work = 0;
};

// `sizes` are those of the buffers.
Map plan_map(MapSource source, const std::vector<Index>& sizes);

// `buffers` holds the address of each.
void run_map(const Map& map, const TileKernels& kernels, char* const* buffers);

}  // namespace dnn
