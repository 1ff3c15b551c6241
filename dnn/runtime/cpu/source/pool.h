// The one thread pool that every kernel shares.
#pragma once

#include <algorithm>
#include <cstdint>

#include "sizes.h"

namespace dnn {

// Work is counted in floats streamed through a simple loop. This much takes a few microseconds,
// which is the least that repays handing it to another thread.
constexpr double kWorkPerThread = 16384;
constexpr double kMultiplyAddWork = 1.0 / 8;
constexpr int kMaxThreads = 1024;

// Takes effect if called before the first parallel kernel.
void set_thread_count(int count);

// How many threads `work` deserves. It never depends on what else is running, so neither does the
// way in which a sum is split.
int threads_for(double work);

using TaskFunction = void (*)(const void* context, Index task, int seat);
void run_tasks(Index tasks, int threads, TaskFunction function, const void* context);

// Calls body(task, seat) for each task, in any order. Calls that overlap have different seats in
// [0, threads), so a seat can index scratch memory. The body must not throw.
template <class Body>
void parallel_tasks(Index tasks, int threads, const Body& body) {
  const TaskFunction call = [](const void* context, Index task, int seat) {
    (*static_cast<const Body*>(context))(task, seat);
  };
  run_tasks(tasks, threads, call, &body);
}

// Several pieces a thread, so that one that starts late or is preempted holds the rest up less.
inline Index pieces_for(int threads) { return threads == 1 ? 1 : threads * 4; }

// Calls body(range) on pieces of [0, count) that are cut at multiples of `step`.
template <class Body>
void parallel_ranges(Index count, Index step, double work, const Body& body) {
  const int threads = threads_for(work);
  const Index parts = std::min(pieces_for(threads), divide_up(count, step));
  parallel_tasks(parts, threads, [&](Index part, int) { body(piece(count, part, parts, step)); });
}

// Treats denormal numbers as zero on this thread while it lives; they are slow on many processors.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;

 private:
  std::uint64_t saved_;
};

}  // namespace dnn
