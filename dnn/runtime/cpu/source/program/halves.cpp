// Shares a long run of small instructions between two threads.
//
// A loop over time gives thousands of instructions that are each too small to share. But most treat
// each row alone, so one thread can take the first half of the rows through all of them, and the
// other the second half, with no wait in between. What needs all the rows, such as a weight's
// gradient, moves to a later stage. Results keep their bits, so it does not matter where runs end.
#include <array>

#include "parser.h"

namespace dnn {
namespace {

// A stage has to repay waking a thread.
constexpr double kMinStageWork = 24 * kWorkPerThread;
constexpr Index kMinHalfRows = 8, kMinHalvedSize = 512;
// A deeper sum may be taken in passes whose lengths depend on the number of rows.
constexpr Index kMaxHalvedDepth = 256;
// Moving instructions apart lengthens the lives of buffers, so a run may fill only this much.
constexpr Index kMaxRunBytes = 16 << 20;

// Who touches a buffer. Two touches need no order between threads if they are of one kind, other
// than `kBoth`.
enum Toucher { kOwnHalves = 1, kFirstThread = 2, kSecondThread = 4, kBoth = 8 };

struct Job {
  int origin;
  double work;
  std::vector<Touch> touches;
  bool halved = false;
  bool replanned = false;  // whether it is only a part of its origin
  MapSource source = {};
  int stage = 0, thread = 0;
};

// Whether each half of the rows stays within the same half of a buffer. Sizes count elements.
bool keeps_to_halves(Index buffer_size, Index offset, const std::vector<Index>& shape,
                     const std::vector<Index>& strides) {
  Index reach = offset;
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    if (strides[axis] < 0) return false;
    reach += strides[axis] * (shape[axis] - 1);
  }
  return reach < strides[0] && strides[0] * shape[0] == buffer_size;
}

class Splitter {
 public:
  explicit Splitter(Parser& parser)
      : parser_(parser), given_(std::move(parser.program.instructions)) {}

  std::vector<Instruction> split() {
    const int count = int(given_.size());
    for (int begin = 0, end = 0; begin < count; begin = end) {
      double work = 0;
      for (Index bytes = 0; end < count && bytes < kMaxRunBytes && is_small(end, bytes); ++end) {
        work += given_[end].work;
      }
      if (work >= kMinStageWork && share(begin, end)) continue;
      end = std::max(end, begin + 1);
      for (int i = begin; i < end; ++i) result_.push_back(std::move(given_[i]));
    }
    return std::move(result_);
  }

 private:
  struct Latest {
    int stage = -1, touchers = 0;
  };

  // Adds the size of the buffers that it begins to `bytes`.
  bool is_small(int number, Index& bytes) const {
    const Instruction& instruction = given_[number];
    const auto* map = std::get_if<Map>(&instruction.action);
    if (!map && !std::holds_alternative<MatmulInstruction>(instruction.action)) return false;
    if (threads_for(std::max(instruction.work, map ? 2.0 * map->size : 0)) > 1) return false;
    for (const Touch& touch : instruction.touches) {
      const BufferPlan& buffer = parser_.program.buffers[touch.buffer];
      if (!touch.writes) continue;
      // One array may be given as two inputs, which no order of buffers would show.
      if (touch.buffer < parser_.program.input_count) return false;
      if (buffer.first_use != number) continue;
      if (buffer.bytes > kMaxArenaBuffer) return false;
      bytes += buffer.bytes;
    }
    return true;
  }

  Job map_job(int origin, MapSource source, double work) const {
    Index size = 1;
    for (Index extent : source.shape) size *= extent;
    Job job{origin, work};
    job.halved = source.reductions.empty() && size >= kMinHalvedSize && source.shape[0] % 2 == 0;
    for (const bool writes : {false, true}) {
      for (const MapSource::Operand& operand : writes ? source.writes : source.reads) {
        const Index elements = parser_.sizes[operand.buffer] / width_of(operand.type);
        const bool own =
            job.halved && keeps_to_halves(elements, operand.offset, source.shape, operand.strides);
        job.touches.push_back({operand.buffer, writes, own});
      }
    }
    for (const auto& reduction : source.reductions) job.touches.push_back({reduction.buffer, true});
    job.source = std::move(source);
    return job;
  }

  // A reduction of a value that is stored anyway becomes a job of its own, and frees the rest.
  void add_map(int origin, std::vector<Job>& jobs) const {
    MapSource source = parser_.maps[origin], folds{source.shape, source.reduced_axes};
    for (MapSource::Reduction reduction : source.reductions) {
      const auto stores = [&](const auto& write) { return write.value == reduction.value; };
      const auto write = std::find_if(source.writes.begin(), source.writes.end(), stores);
      if (write == source.writes.end()) break;
      folds.reads.push_back(*write);
      reduction.value = folds.reads.back().value = int(folds.reductions.size());
      folds.reductions.push_back(reduction);
    }
    const double work = given_[origin].work;
    if (source.reductions.empty() || folds.reductions.size() < source.reductions.size()) {
      return jobs.push_back(map_job(origin, std::move(source), work));
    }
    source.reductions.clear(), source.reduced_axes = 0;
    for (const bool first : {true, false}) {
      jobs.push_back(map_job(origin, std::move(first ? source : folds), work * (first ? .7 : .3)));
      jobs.back().replanned = true;
    }
  }

  Job matmul_job(int origin, const MatmulInstruction& m) const {
    const MatmulShape& s = m.shape;
    Job job{origin, given_[origin].work};
    job.halved = s.batch.empty() && s.columns > 1 && s.depth <= kMaxHalvedDepth &&
                 s.rows % 2 == 0 && s.rows >= 2 * kMinHalfRows;
    const auto touch = [&](Place place, bool writes, Index columns, std::vector<Index> steps) {
      if (place.buffer < 0) return;
      const Index elements = parser_.sizes[place.buffer] / 4;
      const bool own =
          job.halved && keeps_to_halves(elements, place.offset / 4, {s.rows, columns}, steps);
      job.touches.push_back({place.buffer, writes, own});
    };
    touch(m.a, false, s.depth, {s.a_steps[0], s.a_steps[1]});
    for (const Place whole : {m.b, m.bias}) touch(whole, false, 1, {0, 0});
    touch(m.addend, false, s.columns, {s.columns, 1});
    touch(m.out, true, s.columns, {s.columns, 1});
    return job;
  }

  // Gives each job the earliest stage in which one thread's order is enough for what it touches.
  // Returns the work of each thread in each stage.
  std::vector<std::array<double, 2>> assign_stages(std::vector<Job>& jobs) {
    std::vector<std::array<double, 2>> loads;
    for (Job& job : jobs) {
      const auto earlier = [&](const Touch& t) { return (t.writes ? used_ : written_)[t.buffer]; };
      int stage = first_stage_, rivals = 0;
      for (const Touch& touch : job.touches) stage = std::max(stage, earlier(touch).stage);
      for (const Touch& touch : job.touches) {
        if (earlier(touch).stage < stage) continue;
        rivals |= earlier(touch).touchers | (job.halved && !touch.own_halves ? kBoth : 0);
      }
      const bool follows =
          job.halved ? rivals == kOwnHalves : rivals == kFirstThread || rivals == kSecondThread;
      if (rivals && !follows) ++stage, rivals = 0;
      job.stage = stage - first_stage_;
      if (job.stage == int(loads.size())) loads.push_back({0, 0});
      auto& load = loads[job.stage];
      job.thread = rivals ? rivals == kSecondThread : load[1] < load[0];
      for (int thread : {0, 1}) {
        load[thread] += job.work * (job.halved ? 0.5 : thread == job.thread);
      }
      for (const Touch& touch : job.touches) {
        const int toucher = !job.halved        ? kFirstThread << job.thread
                            : touch.own_halves ? kOwnHalves
                                               : kBoth;
        note(used_[touch.buffer], stage, toucher);
        if (touch.writes) note(written_[touch.buffer], stage, toucher);
      }
    }
    first_stage_ += int(loads.size());
    return loads;
  }

  static void note(Latest& latest, int stage, int toucher) {
    if (stage > latest.stage) latest = {stage, 0};
    if (stage == latest.stage) latest.touchers |= toucher;
  }

  Kernel half_of(const Job& job, int half) const {
    if (const auto* whole = std::get_if<MatmulInstruction>(&given_[job.origin].action)) {
      MatmulInstruction m = *whole;
      const Index skipped = half * (m.shape.rows /= 2) * Index(sizeof(float));
      m.a.offset += skipped * m.shape.a_steps[0];
      for (Place* place : {&m.out, &m.addend}) place->offset += skipped * m.shape.columns;
      return m;
    }
    MapSource source = job.source;
    const Index skipped = half * (source.shape[0] /= 2);
    for (auto* operands : {&source.reads, &source.writes}) {
      for (MapSource::Operand& operand : *operands) operand.offset += skipped * operand.strides[0];
    }
    return plan_map(std::move(source), nothing_readable_);
  }

  void emit(Job& job, bool shared) {
    Instruction instruction;
    if (shared && job.halved) {
      for (int half : {0, 1}) instruction.halves.push_back(half_of(job, half));
    } else if (job.replanned) {
      instruction.action = plan_map(job.source, parser_.sizes);
    } else {
      instruction.action = std::move(given_[job.origin].action);
    }
    instruction.origin = job.origin, instruction.work = job.work, instruction.thread = job.thread;
    instruction.touches = std::move(job.touches);
    result_.push_back(std::move(instruction));
  }

  // Returns false, having done nothing, if no stage is worth a second thread.
  bool share(int begin, int end) {
    used_.resize(parser_.sizes.size()), written_.resize(parser_.sizes.size());
    // The other thread may be writing what follows a half.
    nothing_readable_.resize(parser_.sizes.size());
    std::vector<Job> jobs;
    for (int i = begin; i < end; ++i) {
      const auto* matmul = std::get_if<MatmulInstruction>(&given_[i].action);
      matmul ? jobs.push_back(matmul_job(i, *matmul)) : add_map(i, jobs);
    }
    const auto loads = assign_stages(jobs);
    const auto pays = [](auto load) { return 2 * std::min(load[0], load[1]) >= kMinStageWork; };
    if (std::none_of(loads.begin(), loads.end(), pays)) return false;
    std::stable_sort(jobs.begin(), jobs.end(), [](auto& a, auto& b) { return a.stage < b.stage; });
    for (auto job = jobs.begin(); job != jobs.end();) {
      const int stage = job->stage, first = int(result_.size());
      for (; job != jobs.end() && job->stage == stage; ++job) emit(*job, pays(loads[stage]));
      if (pays(loads[stage])) result_[first].stage_end = int(result_.size());
    }
    return true;
  }

  Parser& parser_;
  std::vector<Instruction> given_, result_;
  std::vector<Latest> used_, written_;  // by buffer
  std::vector<Index> nothing_readable_;
  int first_stage_ = 0;
};

}  // namespace

void share_small_instructions(Parser& parser) {
  if (threads_for(2 * kWorkPerThread) == 1) return;
  Program& program = parser.program;
  program.instructions = Splitter(parser).split();
  const int count = int(program.instructions.size());
  for (BufferPlan& buffer : program.buffers) {
    buffer.first_use = buffer.last_use = buffer.is_result ? count : -1;
    buffer.last_write = -1;
  }
  for (int i = 0; i < count; ++i) {
    for (const Touch& touch : program.instructions[i].touches) {
      BufferPlan& buffer = program.buffers[touch.buffer];
      if (buffer.first_use < 0 || buffer.first_use > i) buffer.first_use = i;
      buffer.last_use = std::max(buffer.last_use, i);
      if (touch.writes) buffer.last_write = i;
    }
  }
}

}  // namespace dnn
