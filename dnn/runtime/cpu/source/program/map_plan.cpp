// Plans a map: cuts its shape into tiles, and gives each value a place.
#include <climits>
#include <cstdlib>
#include <numeric>

#include "map.h"

namespace dnn {
namespace {

constexpr Index kTileSize = 1024;
// A copy uses no register, so its tiles need only be small enough to share among threads.
constexpr Index kCopyTileSize = 8192;
constexpr Index kTransposedSide = 32;
constexpr int kUntilTheEnd = INT_MAX;

using Operand = MapSource::Operand;

class Planner {
 public:
  Planner(MapSource& source, const std::vector<Index>& sizes)
      : source_(source), shape_(source.shape), sizes_(sizes) {}

  Map plan() {
    map_.size = 1;
    for (Index size : shape_) map_.size *= size;
    if (map_.size == 0) return std::move(map_);
    simplify_axes();
    list_steps();
    map_.only_copies = map_.steps.empty() && source_.reductions.empty() &&
                       source_.reads.size() == 1 && source_.writes.size() == 1;
    if (!source_.reductions.empty() || !choose_transposed_tile()) choose_row_major_tile();
    cut_axes();
    find_last_uses();
    link_chains();
    plan_accesses();
    assign_registers();
    map_.work += 0.25 * (map_.reads.size() + map_.writes.size() + 2 * map_.reductions.size());
    map_.work *= map_.size;
    return std::move(map_);
  }

 private:
  struct Value {
    Type type;
    bool uniform;
    int last_use = -1;  // a step's number
    bool placed = false;
  };

  int rank() const { return int(shape_.size()); }
  bool reduced(int axis) const { return source_.reduced_axes >> axis & 1; }

  template <class Visit>
  void each_operand(const Visit& visit) {
    for (auto* list : {&source_.reads, &source_.writes}) {
      for (Operand& operand : *list) visit(operand);
    }
  }

  // Drops the axes of size 1, and joins those that every operand walks as one. With reductions none
  // are joined, or the order of a sum would depend on the operands.
  void simplify_axes() {
    int kept = 0;
    std::uint64_t reduced_axes = 0;
    for (int axis = 0; axis < rank(); ++axis) {
      const Index size = shape_[axis];
      if (size == 1) continue;
      bool joins = kept > 0 && source_.reductions.empty();
      each_operand(
          [&](Operand& o) { joins = joins && o.strides[kept - 1] == o.strides[axis] * size; });
      if (!joins) shape_[kept++] = 1;
      shape_[kept - 1] *= size;
      reduced_axes |= std::uint64_t(reduced(axis)) << (kept - 1);
      each_operand([&](Operand& o) { o.strides[kept - 1] = o.strides[axis]; });
    }
    source_.reduced_axes = reduced_axes;
    shape_.resize(kept);
    each_operand([&](Operand& o) { o.strides.resize(kept); });
  }

  bool is_written(int buffer) const {
    for (const Operand& write : source_.writes) {
      if (write.buffer == buffer) return true;
    }
    return false;
  }

  void add_uniform(decltype(Map::Uniform::origin) origin, Type type, Index source, Index offset) {
    map_.uniforms.push_back({origin, int(values_.size()), width_of(type), source, offset});
    values_.push_back({type, true});
  }

  // Returns the number of its value.
  int add_step(KnownOperation known, Step step, bool may_be_uniform) {
    const Operation& operation = *known.operation;
    step.function = known.vectorized < 0 ? operation.function : nullptr;
    step.vectorized = known.vectorized;
    step.result = int(values_.size());
    step.link.code = operation.link;
    bool uniform = may_be_uniform;
    for (int i = 0; i < 3; ++i) {
      if (i >= operation.arity) step.operands[i] = step.operands[0];
      step.masks[i] = values_[step.operands[i]].uniform ? 0 : -1;
      uniform = uniform && step.masks[i] == 0;
    }
    if (uniform) {
      add_uniform(Map::Uniform::computed, operation.result, map_.uniform_steps.size(), 0);
      map_.uniform_steps.push_back(step);
    } else {
      values_.push_back({operation.result, false});
      map_.steps.push_back(step);
      map_.work += operation.work + (step.activation.kind >= Activation::elu ? 4 : 0);
    }
    return step.result;
  }

  // An output needs a whole tile, which no write may change before the output is stored.
  int as_output(int value) {
    const bool overwritten =
        value < int(source_.reads.size()) && is_written(source_.reads[value].buffer);
    if (!values_[value].uniform && !overwritten) return value;
    Step copy{};
    copy.operands[0] = value;
    return add_step(find_operation("cast", values_[value].type, values_[value].type), copy, false);
  }

  void list_steps() {
    values_.reserve(source_.reads.size() + source_.code.size() + 1);
    map_.steps.reserve(source_.code.size());
    for (const Operand& read : source_.reads) {
      const auto& strides = read.strides;
      if (std::count(strides.begin(), strides.end(), 0) == rank()) {
        add_uniform(Map::Uniform::read, read.type, read.buffer, read.offset * width_of(read.type));
      } else {
        values_.push_back({read.type, false});
      }
    }
    for (const MapSource::Statement& statement : source_.code) {
      if (statement.known.operation) {
        add_step(statement.known, statement.step, true);
      } else {
        add_uniform(Map::Uniform::constant, statement.type, map_.constants.size(), 0);
        map_.constants.push_back(statement.constant);
      }
    }
    for (Operand& write : source_.writes) write.value = as_output(write.value);
    for (auto& reduction : source_.reductions) reduction.value = as_output(reduction.value);
  }

  // Whole trailing axes, and a slice of the one before them.
  void choose_row_major_tile() {
    const Index limit = map_.only_copies ? kCopyTileSize : kTileSize;
    map_.extents.assign(rank(), 1);
    Index inner = 1;
    int axis = rank() - 1;
    for (; axis >= 0 && shape_[axis] <= limit / inner; --axis) {
      inner *= map_.extents[axis] = shape_[axis];
    }
    if (axis < 0) return;
    // Equal slices, each of whole blocks if it can be.
    Index unit = kBlock / std::gcd(inner, kBlock);
    if (unit > limit / inner) unit = 1;
    const Index slices = divide_up(shape_[axis], limit / inner / unit * unit);
    map_.extents[axis] = round_up(divide_up(shape_[axis], slices), unit);
  }

  // An operand that is contiguous along an outer axis would use one element of each cache line that
  // it loads. A tile across both that axis and the last uses them all.
  bool choose_transposed_tile() {
    const int last = rank() - 1;
    int across = -1;
    each_operand([&](const Operand& o) {
      if (last < 1 || std::abs(o.strides[last]) < 16) return;
      for (int axis = 0; axis < last; ++axis) {
        if (std::abs(o.strides[axis]) == 1) across = axis;
      }
    });
    if (across < 0) return false;
    const Index most_rows = std::max(kTransposedSide, kTileSize / shape_[last]);
    const Index rows = std::min(shape_[across], most_rows);
    const Index columns = std::min(shape_[last], kTileSize / rows);
    if (rows * columns < kTileSize / 4) return false;
    map_.extents.assign(rank(), 1);
    map_.extents[across] = rows, map_.extents[last] = columns;
    return true;
  }

  void cut_axes() {
    for (const bool reducing : {false, true}) {
      for (int axis = 0; axis < rank(); ++axis) {
        const Index count = divide_up(shape_[axis], map_.extents[axis]);
        if (reduced(axis) != reducing || count == 1) continue;
        map_.cuts.push_back({axis, shape_[axis], map_.extents[axis], count});
        (reducing ? map_.tiles_per_group : map_.groups) *= count;
      }
    }
  }

  void find_last_uses() {
    for (int i = 0; i < int(map_.steps.size()); ++i) {
      for (int operand : map_.steps[i].operands) values_[operand].last_use = i;
    }
    for (const Operand& write : source_.writes) values_[write.value].last_use = kUntilTheEnd;
    for (auto& reduction : source_.reductions) values_[reduction.value].last_use = kUntilTheEnd;
  }

  void link_chains() {
    auto& steps = map_.steps;
    for (int i = 0, first = 0; i < int(steps.size()); ++i) {
      Step& step = steps[i];
      step.chain_length = 1;
      if (step.link.code == Link::none) continue;
      const bool follows = i > 0 && steps[i - 1].link.code != Link::none;
      follows ? ++steps[first].chain_length : first = i;
      const int last = follows ? steps[i - 1].result : -1;
      const int a = step.operands[0], b = step.operands[1];
      const bool reversed = a != last && (b == last || values_[a].uniform);
      const int held = reversed ? b : a, other = reversed ? a : b;
      int code = step.link.code;
      if (reversed && code == Link::subtract) code = Link::subtract_from;
      if (reversed && code == Link::divide) code = Link::divide_into;
      const bool binary = code >= Link::add;
      if (binary && values_[other].uniform) code += Link::kUniform;
      step.link = {code, held == last ? -1 : held, other, true};
      if (held == last && values_[last].last_use == i && !(binary && other == last)) {
        steps[i - 1].link.stores = false;
      }
    }
  }

  Map::Access access_of(const Operand& operand, int width) const {
    Map::Access access{operand.value, operand.buffer, width, operand.offset * width};
    for (int axis = 0; axis < rank(); ++axis) {
      if (map_.extents[axis] == 1) continue;
      const Index step = operand.strides[axis] * width;
      auto& loops = access.loops;
      // The two sides of a copy need the same loops.
      const bool joins = !loops.empty() && !map_.only_copies &&
                         map_.extents[axis] == shape_[axis] &&
                         loops.back().step == step * shape_[axis];
      if (joins) {
        loops.back().factor *= shape_[axis], loops.back().step = step;
      } else {
        loops.push_back({axis, 1, step});
      }
    }
    access.direct =
        access.loops.empty() || (access.loops.size() == 1 && access.loops[0].step == width);
    for (const Map::Cut& cut : map_.cuts) {
      access.steps.push_back(operand.strides[cut.axis] * width * cut.extent);
    }
    return access;
  }

  // Whether the step that makes a value may store it in its buffer, with later steps still to run.
  bool may_write_early(const Operand& write) const {
    const auto makes = [&](const Step& step) { return step.result == write.value; };
    const int step =
        int(std::find_if(map_.steps.begin(), map_.steps.end(), makes) - map_.steps.begin());
    if (step == int(map_.steps.size()) || values_[write.value].placed) return false;
    for (const Operand& read : source_.reads) {
      if (read.buffer != write.buffer) continue;
      const bool same =
          read.type == write.type && read.offset == write.offset && read.strides == write.strides;
      if (values_[read.value].last_use >= step + same) return false;
    }
    return true;
  }

  void plan_accesses() {
    for (const Operand& read : source_.reads) {
      if (values_[read.value].uniform || values_[read.value].last_use < 0) continue;
      map_.reads.push_back(access_of(read, width_of(read.type)));
      // Another thread may be writing what follows a tile.
      map_.reads.back().readable = is_written(read.buffer) ? 0 : sizes_[read.buffer];
    }
    for (const Operand& write : source_.writes) {
      Map::Access access = access_of(write, width_of(write.type));
      access.direct = access.direct && may_write_early(write);
      values_[write.value].placed |= access.direct;
      map_.writes.push_back(std::move(access));
    }
    if (source_.reductions.empty()) return;
    Operand results{0, 0, Type::other, 0, std::vector<Index>(rank())};
    map_.results_per_tile = 1;
    Index stride = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (!reduced(axis))
        results.strides[axis] = stride, map_.results_per_tile *= map_.extents[axis];
      (reduced(axis) ? map_.terms : stride) *= shape_[axis];
    }
    map_.results = access_of(results, 1);
    map_.reductions = std::move(source_.reductions);
  }

  // A read keeps its register, so that a broadcast can stay in it from one tile to the next. The
  // others are reused, newest first.
  void assign_registers() {
    Index tile = 1;
    for (Index extent : map_.extents) tile *= extent;
    map_.registers.assign(values_.size(), -1);
    // First come the address of each value, and that of the tile last copied for each read.
    Index end = round_up((values_.size() + map_.reads.size()) * sizeof(char*), 64);
    const auto fresh = [&](int width) {
      const Index start = end;
      end += round_up(round_up(tile, kBlock) * width, 64);
      return start;
    };
    if (!map_.only_copies) {
      for (const Map::Access& read : map_.reads) map_.registers[read.value] = fresh(read.width);
    }
    std::vector<Index> unused[3];  // for widths of 1, 4 and 8
    const auto pool = [&](int value) -> auto& { return unused[width_of(values_[value].type) / 4]; };
    for (int i = 0; i < int(map_.steps.size()); ++i) {
      const Step& step = map_.steps[i];
      for (int operand : step.operands) {
        Value& value = values_[operand];
        if (value.last_use != i || value.uniform || operand < int(source_.reads.size())) continue;
        pool(operand).push_back(map_.registers[operand]);
        value.last_use = -1;
      }
      auto& free = pool(step.result);
      if (free.empty()) free.push_back(fresh(width_of(values_[step.result].type)));
      map_.registers[step.result] = free.back();
      if (values_[step.result].last_use >= 0) free.pop_back();
    }
    map_.totals_offset = end;
    map_.scratch_bytes = round_up(end + map_.reductions.size() * map_.results_per_tile * 8, 64);
  }

  MapSource& source_;
  std::vector<Index>& shape_;
  const std::vector<Index>& sizes_;
  std::vector<Value> values_;
  Map map_;
};

}  // namespace

Map plan_map(MapSource source, const std::vector<Index>& sizes) {
  return Planner(source, sizes).plan();
}

}  // namespace dnn
