#include "buffers.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace dnn {
namespace {

constexpr Index kAlignment = 64;
constexpr Index kMaxGaps = 512;
constexpr Index kRegionBytes = Index(256) << 20;
constexpr Index kMaxCachedBytes = Index(1) << 30;
constexpr Index kAlwaysAllowedBytes = Index(32) << 20;
constexpr std::int64_t kRequestsPerPeriod = 4096;

#if defined(__SANITIZE_ADDRESS__)
constexpr Index kGuardBytes = 256;
#else
constexpr Index kGuardBytes = 0;
#endif

const Index page_bytes = sysconf(_SC_PAGESIZE);

char* map_pages(Index bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
#if defined(MADV_HUGEPAGE)
  // Huge pages spare most of the page faults and address translations.
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return static_cast<char*>(data);
}

void unmap_pages(char* data, Index bytes) {
  if (bytes == 0) return;
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  munmap(data, bytes);
}

// Whole pages, by best fit. Freed blocks join their neighbours and can be cut again at any size, so
// the memory held stays near the most that was in use at once, however the sizes change.
class Cache {
 public:
  std::mutex mutex;

  char* take(Index bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    Gap* best = nullptr;
    for (Gap* gap = gaps_; gap != gaps_ + count_; ++gap) {
      if (gap->bytes < bytes) continue;
      // Of equal gaps, the newest is the likeliest to be in the processor's cache still.
      const bool tied = best && gap->bytes == best->bytes;
      if (!best || gap->bytes < best->bytes || (tied && gap->freed_at > best->freed_at)) best = gap;
    }
    char* data = best ? cut_front(best, bytes) : grow(bytes);
    live_ += bytes;
    peak_ = std::max(peak_, live_);
    period_peak_ = std::max(period_peak_, live_);
    const bool period_ends = ++requests_ % kRequestsPerPeriod == 0;
    if (period_ends) peak_ = std::exchange(period_peak_, live_);
    trim(period_ends ? 0 : kAlwaysAllowedBytes);
    return data;
  }

  void give_back(char* data, Index bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    live_ -= bytes;
    cached_ += bytes;
    Gap freed{data, bytes, requests_};
    Gap* next = std::partition_point(gaps_, gaps_ + count_,
                                     [&](const Gap& gap) { return gap.data < data; });
    if (next != gaps_ + count_ && next->data == freed.end()) {
      freed.bytes += next->bytes;
      remove(next);
    }
    if (next != gaps_ && next[-1].end() == data) {
      next[-1] = {next[-1].data, next[-1].bytes + freed.bytes, requests_};
    } else {
      std::copy_backward(next, gaps_ + count_, gaps_ + count_ + 1);
      *next = freed, ++count_;
    }
    trim(kAlwaysAllowedBytes);
  }

  Index cached() {
    std::lock_guard<std::mutex> lock(mutex);
    return cached_;
  }

 private:
  struct Gap {
    char* data;
    Index bytes;
    std::int64_t freed_at;

    char* end() const { return data + bytes; }
  };

  void remove(Gap* gap) { std::copy(gap + 1, gaps_ + count_--, gap); }

  char* cut_front(Gap* gap, Index bytes) {
    char* data = gap->data;
    gap->data += bytes, gap->bytes -= bytes, cached_ -= bytes;
    if (gap->bytes == 0) remove(gap);
    return data;
  }

  // Takes untouched pages, which cost nothing until now, and the gap just before them if any.
  char* grow(Index bytes) {
    Gap* last =
        std::find_if(gaps_, gaps_ + count_, [&](const Gap& gap) { return gap.end() == fresh_; });
    Index reused = last != gaps_ + count_ ? last->bytes : 0;
    if (bytes - reused > fresh_bytes_) map_region(bytes), reused = 0;
    char* data = reused ? cut_front(last, reused) : fresh_;
    fresh_ += bytes - reused, fresh_bytes_ -= bytes - reused;
    return data;
  }

  void map_region(Index least) {
    unmap_pages(fresh_, std::exchange(fresh_bytes_, 0));
    for (const Index bytes : {std::max(kRegionBytes, 2 * least + live_), least}) {
      if (!(fresh_ = map_pages(bytes))) continue;
      fresh_bytes_ = bytes;
      return;
    }
    throw std::bad_alloc();
  }

  // Gaps between blocks in use make a step need somewhat more than its peak.
  void trim(Index allowed) {
    const Index limit = std::clamp(2 * peak_ - live_, allowed, kMaxCachedBytes);
    while (cached_ > limit || count_ == kMaxGaps) {
      Gap* oldest = std::min_element(gaps_, gaps_ + count_, [](const Gap& a, const Gap& b) {
        return a.freed_at < b.freed_at;
      });
      const Index bytes =
          count_ == kMaxGaps ? oldest->bytes : std::min(oldest->bytes, cached_ - limit);
      // From the front, so that the last gap still meets the untouched pages.
      unmap_pages(cut_front(oldest, bytes), bytes);
    }
  }

  Gap gaps_[kMaxGaps];  // in the order of their addresses
  char* fresh_ = nullptr;
  Index fresh_bytes_ = 0, count_ = 0, cached_ = 0, live_ = 0;
  Index peak_ = 0, period_peak_ = 0;  // since the last period began, and since this one did
  std::int64_t requests_ = 0;
};

// Never destroyed, because arrays may be freed during the interpreter's last moments.
Cache& cache = *new Cache;

[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

}  // namespace

Buffer::Buffer(Index floats) {
  if (floats == 0) return;
  if (floats < 0 || floats > PTRDIFF_MAX / 128) throw std::bad_alloc();
  bytes_ = floats * Index(sizeof(float));
  if (bytes_ < kMinRecycledBytes) {
    if (posix_memalign(reinterpret_cast<void**>(&data_), kAlignment, bytes_))
      throw std::bad_alloc();
    return;
  }
  bytes_ = round_up(bytes_ + kGuardBytes, page_bytes);
  data_ = reinterpret_cast<float*>(cache.take(bytes_));
  ASAN_POISON_MEMORY_REGION(data_, bytes_);
  ASAN_UNPOISON_MEMORY_REGION(data_, floats * sizeof(float));
}

Buffer::~Buffer() {
  if (!data_) return;
  if (bytes_ < kMinRecycledBytes) {
    std::free(data_);
    return;
  }
  ASAN_POISON_MEMORY_REGION(data_, bytes_);
  cache.give_back(reinterpret_cast<char*>(data_), bytes_);
}

Index cached_bytes() { return cache.cached(); }

}  // namespace dnn
