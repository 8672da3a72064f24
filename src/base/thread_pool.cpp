#include "base/thread_pool.hpp"

#include <utility>

#include <pthread.h>
#include <sched.h>

#include "base/spin.hpp"

namespace cleave::inline base {
namespace {

// Long enough to bridge the serial work between two matmuls of a decode step.
constexpr std::chrono::microseconds kSpin{100};

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  job_posted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_job(int count, const Job& job) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) job(index, 0);
    return;
  }
  keep_workers_off_this_core();
  job_ = &job;
  count_ = count;
  unfinished_ = count;
  resting_ = false;
  {
    const std::lock_guard lock(mutex_);
    unclaimed_ = count;
  }
  job_posted_.notify_all();
  run_unclaimed_tasks(0);

  const auto finished = [this] { return unfinished_ == 0; };
  if (!spin_until(kSpin, finished)) {
    std::unique_lock lock(mutex_);
    job_finished_.wait(lock, finished);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

/// While another rank's threads are leaving their cores, Linux often wakes a worker on the caller's core.
/// That costs a small pool much of a short job.
void ThreadPool::keep_workers_off_this_core() {
  constexpr int kMaxSmallPoolThreads = 8;
  const int core = ::sched_getcpu();
  if (size() > kMaxSmallPoolThreads || core < 0 || std::exchange(callers_core_, core) == core) return;
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) < size()) return;
  CPU_CLR(core, &cores);
  for (std::thread& worker : workers_) ::pthread_setaffinity_np(worker.native_handle(), sizeof cores, &cores);
}

void ThreadPool::work(int thread) {
  while (true) {
    spin_until(kSpin, [this] { return unclaimed_ > 0 || resting_; });
    // A core that falls idle is slow to wake for the rank that wants it next.
    if (resting_) yield_until(kSpin, [this] { return unclaimed_ > 0; });
    if (unclaimed_ == 0) {
      std::unique_lock lock(mutex_);
      job_posted_.wait(lock, [this] { return unclaimed_ > 0 || stopping_; });
      if (stopping_) return;
    }
    run_unclaimed_tasks(thread);
  }
}

void ThreadPool::run_unclaimed_tasks(int thread) {
  for (int left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    try {
      (*job_)(count_ - left, thread);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
    if (--unfinished_ == 0 && thread != 0) {
      const std::lock_guard lock(mutex_);
      job_finished_.notify_one();
    }
    left = unclaimed_;
  }
}

}  // namespace cleave::inline base
