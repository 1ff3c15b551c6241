#include "pool.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace dnn {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;
std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(unsigned(mode)); }
void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
void relax() { asm volatile("yield"); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
void relax() {}
#endif

// Long enough to bridge the Python between two kernels of a step, since a wake-up costs tens of
// microseconds.
constexpr std::chrono::microseconds kSpinTime{300};

// A condition that one side waits for, by spinning briefly and then sleeping.
class Signal {
 public:
  template <class Ready>
  void wait(const Ready& ready) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int spin = 0; spin < 64; ++spin) {
        if (ready()) return;
        relax();
      }
      // With more threads than cores, the thread that we wait for may need this very core.
      std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock<std::mutex> lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    std::lock_guard<std::mutex> lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

// The caller takes seat 0 and never waits for a worker that has not joined the job, so a worker
// that is asleep or has no core costs only its help.
class Pool {
 public:
  explicit Pool(int threads) : seats_(threads) {
    // Workers inherit this mask, which leaves signals to the threads that Python knows.
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (int seat = 1; seat < threads; ++seat) std::thread(&Pool::serve, this, seat).detach();
    } catch (const std::exception&) {
      // The tasks of a seat with no thread are taken by the others.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  void run(Index tasks, int threads, TaskFunction function, const void* context) {
    threads_ = std::min(threads, int(seats_.size()));
    function_ = function;
    context_ = context;
    for (int seat = 0; seat < threads_; ++seat) {
      const Range share = piece(tasks, seat, threads_);
      seats_[seat].next.store(share.begin, std::memory_order_relaxed);
      seats_[seat].end = share.end;
    }
    open_ = true;
    for (int seat = 1; seat < threads_; ++seat) {
      seats_[seat].invited = true;
      seats_[seat].invitation.notify();
    }
    work(0);
    open_ = false;
    departure_.wait([this] { return helpers_ == 0; });
  }

 private:
  struct alignas(128) Seat {
    std::atomic<Index> next{0};
    Index end = 0;
    std::atomic<bool> invited{false};
    Signal invitation;
  };

  // A thread starts on its own share, so that consecutive kernels find their data in its cache.
  void work(int seat) {
    for (int offset = 0; offset < threads_; ++offset) {
      Seat& share = seats_[(seat + offset) % threads_];
      for (Index task; (task = share.next++) < share.end;) function_(context_, task, seat);
    }
  }

  void serve(int seat) {
    const FlushDenormals flush;
    Seat& own = seats_[seat];
    for (;;) {
      own.invitation.wait([&own] { return own.invited.load(); });
      own.invited = false;
      // Counted before looking: either the caller sees the count, or we see the job closed.
      ++helpers_;
      if (open_ && seat < threads_) work(seat);
      if (--helpers_ == 0) departure_.notify();
    }
  }

  std::vector<Seat> seats_;
  int threads_ = 0;
  TaskFunction function_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<bool> open_{false};
  std::atomic<int> helpers_{0};
  Signal departure_;
};

std::atomic<int> thread_count{1};
std::atomic<bool> busy{false};
// Guarded by `busy`. Never destroyed, because its threads outlive the interpreter.
Pool* pool = nullptr;

// A forked child has none of the threads, and their locks may be held, so it starts afresh.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  busy = false;
});

}  // namespace

void set_thread_count(int count) { thread_count = std::clamp(count, 1, kMaxThreads); }

int threads_for(double work) {
  return int(std::clamp(work / kWorkPerThread, 1.0, double(thread_count)));
}

void run_tasks(Index tasks, int threads, TaskFunction function, const void* context) {
  // When another caller has the pool, this one runs the same tasks alone, to the same result.
  if (threads <= 1 || tasks <= 1 || busy.exchange(true)) {
    for (Index task = 0; task < tasks; ++task) function(context, task, 0);
    return;
  }
  struct Release {
    ~Release() { busy = false; }
  } release;
  if (!pool) pool = new Pool(thread_count);
  pool->run(tasks, int(std::min<Index>(threads, tasks)), function, context);
}

FlushDenormals::FlushDenormals() : saved_(float_mode()) { set_float_mode(saved_ | kFlushBits); }
FlushDenormals::~FlushDenormals() { set_float_mode(saved_); }

}  // namespace dnn
