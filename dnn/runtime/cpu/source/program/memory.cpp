// Decides where each of a program's buffers lives, and when it comes and goes.
#include <map>
#include <optional>
#include <set>

#include "program.h"

namespace dnn {
namespace {

constexpr Index kLine = 64;

// Hands out offsets in one allocation. The place last freed is the first to be used again, while it
// is still in the processor's cache.
class Arena {
 public:
  Index take(Index bytes) {
    Index rounded;
    std::vector<Index>& free = free_list(bytes, rounded);
    if (free.empty()) return (size += rounded) - rounded;
    const Index offset = free.back();
    free.pop_back();
    return offset;
  }

  void give_back(Index offset, Index bytes) {
    Index rounded;
    free_list(bytes, rounded).push_back(offset);
  }

  Index size = 0;

 private:
  // Two sizes to each power of two.
  std::vector<Index>& free_list(Index bytes, Index& rounded) {
    int number = 0;
    for (rounded = kLine; rounded < bytes; ++number) {
      rounded += rounded == kLine ? kLine : rounded & (rounded - 1) ? rounded / 3 : rounded / 2;
    }
    return free_[number];
  }

  std::vector<Index> free_[24];
};

void choose_storage(Program& program) {
  const int count = int(program.instructions.size());
  for (int number = 0; number < int(program.buffers.size()); ++number) {
    BufferPlan& buffer = program.buffers[number];
    if (buffer.first_use < 0) continue;
    if (number < program.input_count) {
      buffer.storage = Storage::input;
      continue;
    }
    if (buffer.storage != Storage::returned) {
      const bool small = buffer.bytes < (buffer.exposed ? kMinRecycledBytes : kMaxArenaBuffer + 1);
      buffer.storage = !small ? Storage::block : buffer.exposed ? Storage::array : Storage::arena;
    }
    if (buffer.first_use < count)
      program.instructions[buffer.first_use].allocated.push_back(number);
    if (buffer.last_use < count) program.instructions[buffer.last_use].released.push_back(number);
  }
}

// Within a stage, one thread may be far ahead of the other. So a place passes from one buffer to
// the next only if both have one size, and each thread keeps to its own half of both.
class StageArena {
 public:
  StageArena(Arena& arena, const Instruction* begin, const Instruction* end) : arena_(arena) {
    for (; begin != end; ++begin) {
      for (const Touch& touch : begin->touches) {
        if (!touch.own_halves) crossed_.insert(touch.buffer);
      }
    }
  }

  Index take(int buffer, Index bytes) {
    std::vector<Index>& free = free_[bytes];
    if (free.empty() || crossed_.count(buffer)) return arena_.take(bytes);
    const Index offset = free.back();
    free.pop_back();
    return offset;
  }

  void give_back(int buffer, Index offset, Index bytes) {
    (crossed_.count(buffer) ? held_ : free_)[bytes].push_back(offset);
  }

  void end() {
    for (const auto* places : {&held_, &free_}) {
      for (const auto& [bytes, offsets] : *places) {
        for (Index offset : offsets) arena_.give_back(offset, bytes);
      }
    }
  }

 private:
  Arena& arena_;
  std::set<int> crossed_;
  std::map<Index, std::vector<Index>> free_, held_;  // by size
};

void lay_out_arena(Program& program) {
  Arena arena;
  std::optional<StageArena> stage;
  Instruction* const instructions = program.instructions.data();
  double live = 0;
  for (int i = 0, stage_end = 0; i < int(program.instructions.size()); ++i) {
    if (instructions[i].stage_end) {
      stage_end = instructions[i].stage_end;
      stage.emplace(arena, instructions + i, instructions + stage_end);
    }
    for (int number : instructions[i].allocated) {
      BufferPlan& buffer = program.buffers[number];
      live += buffer.bytes;
      if (buffer.storage != Storage::arena) continue;
      buffer.arena_offset = stage ? stage->take(number, buffer.bytes) : arena.take(buffer.bytes);
    }
    program.peak_bytes = std::max(program.peak_bytes, live);
    for (int number : instructions[i].released) {
      const BufferPlan& buffer = program.buffers[number];
      live -= buffer.bytes;
      if (buffer.storage != Storage::arena) continue;
      stage ? stage->give_back(number, buffer.arena_offset, buffer.bytes)
            : arena.give_back(buffer.arena_offset, buffer.bytes);
    }
    if (i + 1 == stage_end) stage->end(), stage.reset();
    instructions[i].touches = std::vector<Touch>();
  }
  program.arena_bytes = arena.size;
}

// An array that is allocated in the form that Python will see needs no view.
void choose_forms(Program& program) {
  const auto offer = [&](const View& view) {
    if (view.whole && !program.buffers[view.buffer].form) program.buffers[view.buffer].form = &view;
  };
  for (const View& view : program.results) offer(view);
  for (const Instruction& instruction : program.instructions) {
    if (const auto* call = std::get_if<CallInstruction>(&instruction.action)) {
      for (const View& view : call->arguments) offer(view);
    }
  }
}

void cut_segments(Program& program) {
  bool after_call = true;
  for (int i = 0; i < int(program.instructions.size()); ++i) {
    const Instruction& instruction = program.instructions[i];
    const bool call = std::holds_alternative<CallInstruction>(instruction.action);
    if (call || after_call) program.segments.push_back({i, i, 0, {}});
    after_call = call;
    Segment& segment = program.segments.back();
    segment.end = i + 1, segment.work += instruction.work;
    for (int number : instruction.allocated) {
      if (program.buffers[number].storage == Storage::array) segment.arrays.push_back(number);
    }
  }
}

}  // namespace

void plan_memory(Program& program) {
  choose_storage(program);
  lay_out_arena(program);
  choose_forms(program);
  cut_segments(program);
}

}  // namespace dnn
