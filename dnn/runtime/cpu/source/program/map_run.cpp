// Runs a map: the uniform values once, and then every step on each tile.
#include <cstring>

#include "../buffers.h"
#include "map.h"

namespace dnn {
namespace {

constexpr Index kUniformBytes = kBlock * sizeof(Scalar);
constexpr Index kOwnScratchBytes = 128 << 10, kOwnUniforms = 64;

// Scratch space, and then the uniforms. Each thread keeps its own, since memory that another core
// wrote last is slow to write.
alignas(64) thread_local char own_memory[kOwnScratchBytes + kOwnUniforms * kUniformBytes];

template <class T>
void fill_as(char* to, const char* element, Index count) {
  T value;
  std::memcpy(&value, element, sizeof value);
  for (Index i = 0; i < count; ++i) std::memcpy(to + i * sizeof value, &value, sizeof value);
}

inline void fill(char* to, const char* element, int width, Index count) {
  if (width == 4) return fill_as<std::uint32_t>(to, element, count);
  if (width == 8) return fill_as<std::uint64_t>(to, element, count);
  std::memset(to, *element, count);
}

Type total_type(const MapSource::Reduction& reduction) {
  return reduction.type == Type::float32 && reduction.fold == Fold::sum ? Type::float64
                                                                        : reduction.type;
}

// What the threads of one run share.
struct Shared {
  const Map& map;
  const TileKernels& kernels;
  char* const* buffers;
  char* uniforms;

  void run(const Step& step, char* const* values, Index count) const {
    (step.function ? step.function : kernels.operations[step.vectorized].function)(step, values,
                                                                                   count);
  }

  void find_uniforms(char** values) const {
    char* block = uniforms;
    for (const Map::Uniform& uniform : map.uniforms) {
      const char* element = values[uniform.value] = block;
      if (uniform.origin == Map::Uniform::constant) element = map.constants[uniform.source].bytes;
      if (uniform.origin == Map::Uniform::read) element = buffers[uniform.source] + uniform.offset;
      if (uniform.origin == Map::Uniform::computed)
        run(map.uniform_steps[uniform.source], values, 1);
      fill(block, element, uniform.width, kBlock);
      block += kUniformBytes;
    }
  }
};

// One thread's place among the tiles.
class Cursor {
 public:
  Cursor(const Shared& shared, char* scratch, Index tile)
      : shared_(shared),
        map_(shared.map),
        scratch_(scratch),
        values_(reinterpret_cast<char**>(scratch)),
        copied_(values_ + map_.registers.size()),
        cuts_(int(map_.cuts.size())) {
    for (std::size_t i = 0; i < map_.registers.size(); ++i) {
      values_[i] = scratch + std::max<Index>(map_.registers[i], 0);
    }
    for (std::size_t i = 0; i < map_.uniforms.size(); ++i) {
      values_[map_.uniforms[i].value] = shared.uniforms + i * kUniformBytes;
    }
    for (std::size_t i = 0; i < map_.extents.size(); ++i) extents_[i] = map_.extents[i];
    for (int i = cuts_ - 1; i >= 0; --i) {
      position_[i] = tile ? tile % map_.cuts[i].count : 0;
      if (tile) tile /= map_.cuts[i].count;
    }
    measure(true);
  }

  void advance() {
    for (int i = cuts_ - 1; i >= 0 && ++position_[i] == map_.cuts[i].count; --i) position_[i] = 0;
    measure(false);
  }

  void run_tile() {
    if (map_.only_copies) return copy_across();
    const bool whole = count_ % kBlock == 0;
    for (std::size_t i = 0; i < map_.reads.size(); ++i) load(map_.reads[i], copied_[i], whole);
    for (const Map::Access& write : map_.writes) {
      if (write.direct) values_[write.value] = whole ? address(write) : register_of(write);
    }
    const Step* const end = map_.steps.data() + map_.steps.size();
    for (const Step* step = map_.steps.data(); step != end; step += step->chain_length) {
      step->chain_length > 1 ? shared_.kernels.run_chain(*step, values_, count_)
                             : shared_.run(*step, values_, count_);
    }
    for (std::size_t i = 0; i < map_.reductions.size(); ++i) reduce(map_.reductions[i], totals(i));
    for (const Map::Access& write : map_.writes) {
      if (!(write.direct && whole)) copy(write, address(write), values_[write.value], true);
    }
  }

  char* totals(Index reduction = 0) const {
    return scratch_ + map_.totals_offset + reduction * map_.results_per_tile * sizeof(Scalar);
  }

  void clear_totals() const {
    for (std::size_t i = 0; i < map_.reductions.size(); ++i) {
      const Type type = total_type(map_.reductions[i]);
      fill(totals(i), identity_of(type, map_.reductions[i].fold).bytes, width_of(type),
           map_.results_per_tile);
    }
  }

  // Folds in the totals of another part of the same group.
  void merge_totals(const char* other) const {
    for (std::size_t i = 0; i < map_.reductions.size(); ++i) {
      folder_for(total_type(map_.reductions[i]), map_.reductions[i].fold)
          .each_column(totals(i), other + (totals(i) - totals()), 1, map_.results_per_tile);
    }
  }

  // The results of a tile are contiguous, because it is a slice in row-major order.
  void store_totals() const {
    Index count = 1;
    for (const Map::Loop& loop : map_.results.loops) count *= loop.step ? length(loop) : 1;
    for (std::size_t i = 0; i < map_.reductions.size(); ++i) {
      const MapSource::Reduction& reduction = map_.reductions[i];
      const int width = width_of(reduction.type);
      char* to =
          shared_.buffers[reduction.buffer] + (reduction.offset + offset(map_.results)) * width;
      double* sums = reinterpret_cast<double*>(totals(i));
      if (reduction.mean) {
        for (Index j = 0; j < count; ++j) sums[j] /= double(map_.terms);
      }
      if (total_type(reduction) == reduction.type) {
        std::memcpy(to, totals(i), count * width);
      } else {
        std::copy_n(sums, count, reinterpret_cast<float*>(to));
      }
    }
  }

 private:
  // Finds this tile's extents, which are shorter at the end of an axis.
  void measure(bool changed) {
    for (int i = 0; i < cuts_; ++i) {
      const Map::Cut& cut = map_.cuts[i];
      const Index extent = std::min(cut.extent, cut.size - position_[i] * cut.extent);
      changed |= extent != extents_[cut.axis];
      extents_[cut.axis] = extent;
    }
    if (!changed) return;
    count_ = 1;
    for (std::size_t i = 0; i < map_.extents.size(); ++i) count_ *= extents_[i];
    std::fill_n(copied_, map_.reads.size(), nullptr);
  }

  Index length(const Map::Loop& loop) const { return extents_[loop.axis] * loop.factor; }

  Index offset(const Map::Access& access) const {
    Index offset = access.offset;
    for (int i = 0; i < cuts_; ++i) offset += position_[i] * access.steps[i];
    return offset;
  }

  char* address(const Map::Access& access) const {
    return shared_.buffers[access.buffer] + offset(access);
  }

  char* register_of(const Map::Access& access) const {
    return scratch_ + map_.registers[access.value];
  }

  void load(const Map::Access& read, char*& copied, bool whole) {
    const Index start = offset(read);
    char* from = shared_.buffers[read.buffer] + start;
    if (read.direct && (whole || start + round_up(count_, kBlock) * read.width <= read.readable)) {
      values_[read.value] = from;
      return;
    }
    values_[read.value] = register_of(read);
    if (from != copied) copy(read, values_[read.value], from, false);
    copied = from;
  }

  // Copies this tile from a buffer to a register, or `outward`.
  void copy(const Map::Access& access, char* to, const char* from, bool outward) const {
    if (access.direct) return void(std::memmove(to, from, count_ * access.width));
    CopyLoop loops[kMaxAxes];
    Index dense = access.width;
    for (int i = int(access.loops.size()) - 1; i >= 0; --i) {
      const Index count = length(access.loops[i]), step = access.loops[i].step;
      loops[i] = outward ? CopyLoop{count, step, dense} : CopyLoop{count, dense, step};
      dense *= count;
    }
    copy_box(to, from, access.width, loops, int(access.loops.size()));
  }

  void copy_across() const {
    const Map::Access &read = map_.reads[0], &write = map_.writes[0];
    CopyLoop loops[kMaxAxes];
    for (std::size_t i = 0; i < read.loops.size(); ++i) {
      loops[i] = {length(read.loops[i]), write.loops[i].step, read.loops[i].step};
    }
    copy_box(address(write), address(read), read.width, loops, int(read.loops.size()));
  }

  __attribute__((noinline)) void copy_box(char* to, const char* from, int width,
                                          const CopyLoop* loops, int depth) const {
    constexpr CopyLoop kOnce{1, 0, 0};
    if (depth <= 2) {
      return shared_.kernels.copy_plane(to, from, width, depth == 2 ? loops[0] : kOnce,
                                        depth > 0 ? loops[depth - 1] : kOnce);
    }
    for (Index i = 0; i < loops->count; ++i) {
      copy_box(to + i * loops->to_step, from + i * loops->from_step, width, loops + 1, depth - 1);
    }
  }

  Folder folder_for(Type type, Fold fold) const {
    return type == Type::float32 ? shared_.kernels.float_folders[int(fold)]
                                 : plain_folder(type, fold);
  }

  void reduce(const MapSource::Reduction& reduction, char* totals) const {
    fold_box(folder_for(reduction.type, reduction.fold), totals, width_of(total_type(reduction)),
             values_[reduction.value], width_of(reduction.type), count_, 0);
  }

  // The loops are by turns reduced, with a step of zero, and kept.
  __attribute__((noinline)) void fold_box(Folder folder, char* totals, int total_width,
                                          const char* x, int width, Index count, int level) const {
    const auto& loops = map_.results.loops;
    const int depth = int(loops.size()) - level;
    const Index rows = depth >= 2 ? length(loops[level]) : 1;
    if (depth <= 2) {
      const bool across = depth == 0 || loops.back().step == 0;
      return (across ? folder.each_row : folder.each_column)(totals, x, rows,
                                                             depth ? length(loops.back()) : 1);
    }
    const Index inner = count / rows;
    for (Index i = 0; i < rows; ++i) {
      fold_box(folder, totals + i * loops[level].step * total_width, total_width,
               x + i * inner * width, width, inner, level + 1);
    }
  }

  const Shared& shared_;
  const Map& map_;
  char* scratch_;
  char **values_, **copied_;
  int cuts_;
  Index count_ = 0, position_[kMaxAxes], extents_[kMaxAxes];
};

void run_groups(const Shared& shared, char* scratch, Range groups) {
  const Map& map = shared.map;
  const bool reduces = !map.reductions.empty();
  Cursor cursor(shared, scratch, groups.begin * map.tiles_per_group);
  for (Index group = groups.begin; group < groups.end; ++group) {
    if (group > groups.begin) cursor.advance();
    if (reduces) cursor.clear_totals();
    for (Index tile = 0; tile < map.tiles_per_group; ++tile) {
      if (tile > 0) cursor.advance();
      cursor.run_tile();
    }
    if (reduces) cursor.store_totals();
  }
}

// How many parts each group is summed in. The steps do not count, or they would change the sums.
Index parts_of_a_group(const Map& map) {
  if (map.tiles_per_group == 1) return 1;
  const int threads = threads_for(2.0 * map.size);
  if (threads == 1 || map.groups >= 2 * pieces_for(threads)) return 1;
  return std::min(map.tiles_per_group,
                  round_up(divide_up(pieces_for(threads), map.groups), threads));
}

template <class Scratch>
void run_in_parts(const Shared& shared, Index parts, int threads, const Scratch& scratch) {
  const Map& map = shared.map;
  const Index bytes = map.scratch_bytes - map.totals_offset;
  const Buffer memory(checked_product({map.groups, parts, bytes / 4}));
  const auto totals = [&](Index group, Index part) {
    return reinterpret_cast<char*>(memory.data()) + (group * parts + part) * bytes;
  };
  // The tasks are in the order of the memory that they read.
  const bool rows_outside = map.cuts.back().axis < map.cuts.front().axis;
  parallel_tasks(map.groups * parts, threads, [&](Index task, int seat) {
    const Index group = rows_outside ? task % map.groups : task / parts;
    const Index part = rows_outside ? task / map.groups : task % parts;
    const Range tiles = piece(map.tiles_per_group, part, parts);
    Cursor cursor(shared, scratch(seat), group * map.tiles_per_group + tiles.begin);
    cursor.clear_totals();
    for (Index tile = tiles.begin; tile < tiles.end; ++tile, cursor.advance()) cursor.run_tile();
    std::memcpy(totals(group, part), cursor.totals(), bytes);
  });
  for (Index group = 0; group < map.groups; ++group) {
    const Cursor cursor(shared, scratch(0), group * map.tiles_per_group);
    cursor.clear_totals();
    for (Index part = 0; part < parts; ++part) cursor.merge_totals(totals(group, part));
    cursor.store_totals();
  }
}

}  // namespace

void run_map(const Map& map, const TileKernels& kernels, char* const* buffers) {
  if (map.size == 0) return;
  const int threads = map.work < 2 * kWorkPerThread ? 1 : threads_for(map.work);
  const Index uniforms = Index(map.uniforms.size());
  const bool fits = map.scratch_bytes <= kOwnScratchBytes && uniforms <= kOwnUniforms;
  const Buffer spare(fits ? 0 : (threads * map.scratch_bytes + uniforms * kUniformBytes) / 4);
  char* const extra = reinterpret_cast<char*>(spare.data());
  const auto scratch = [&](int seat) {
    return fits ? own_memory : extra + seat * map.scratch_bytes;
  };
  char* const first = scratch(0);
  char* const blocks = fits ? first + kOwnScratchBytes : extra + threads * map.scratch_bytes;
  const Shared shared{map, kernels, buffers, blocks};
  shared.find_uniforms(reinterpret_cast<char**>(first));
  const Index parts = parts_of_a_group(map);
  if (parts > 1) return run_in_parts(shared, parts, threads, scratch);
  if (threads == 1) return run_groups(shared, first, {0, map.groups});
  const Index pieces = std::min(pieces_for(threads), map.groups);
  parallel_tasks(pieces, threads, [&](Index task, int seat) {
    run_groups(shared, scratch(seat), piece(map.groups, task, pieces));
  });
}

}  // namespace dnn
