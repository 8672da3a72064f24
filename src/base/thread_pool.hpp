#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/arithmetic.hpp"

namespace cleave::inline base {

/// A fork-join pool. Threads claim tasks from a counter, so a job never waits for a thread that has not
/// started on it. That lets the pools of several ranks share the same cores.
class ThreadPool {  // NOLINT(clang-analyzer-optin.performance.Padding): contended fields are kept apart
 public:
  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `task(index, thread)` for every index below `count`, starting them in order, and returns when all
  /// have. Rethrows the first exception. One caller at a time.
  template <typename Task>
  void run(int count, const Task& task) {
    run_job(count, std::cref(task));  // a reference fits in std::function without allocating
  }

  /// Makes idle workers stop spinning and yield, as another rank is about to need their cores.
  void release_cores() { resting_.store(true, std::memory_order_relaxed); }

 private:
  using Job = std::function<void(int, int)>;

  void run_job(int count, const Job& job);
  void keep_workers_off_this_core();
  void work(int thread);
  void run_unclaimed_tasks(int thread);
  void stop();

  // Read only by a thread that holds a claim, and so only while the job is live.
  const Job* job_ = nullptr;
  int count_ = 0;
  int callers_core_ = -1;

  alignas(kCacheLineBytes) std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> resting_ = false;

  alignas(kCacheLineBytes) std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable job_finished_;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace cleave::inline base
