#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "base/arithmetic.hpp"

namespace cleave::inline base {

/// A lock-free fork-join pool, with a group of threads for each NUMA node. A thread claims tasks from its own
/// group's counter, and steals from the others' once that has run out. So a job never waits for a thread that
/// has not started on it, which lets the pools of several ranks share the same cores.
class ThreadPool {  // NOLINT(clang-analyzer-optin.performance.Padding): contended fields are kept apart
 public:
  /// The caller counts as the first thread of group 0. Every other thread begins with `on_start(group)`.
  explicit ThreadPool(std::span<const int> threads_by_group, const std::function<void(int)>& on_start = {});
  explicit ThreadPool(int threads) : ThreadPool(std::array{threads}) {}
  ~ThreadPool() { stop(); }

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `task(index, thread)` for every index below `count`, and returns when all have. The groups are
  /// dealt the tasks in turn, or else in consecutive runs as long as `tasks_by_group` says, and start them in
  /// order. Rethrows the first exception. One caller at a time.
  template <typename Task>
  void run(int count, const Task& task, std::span<const int> tasks_by_group = {}) {
    run_job(count, std::cref(task), tasks_by_group);  // a reference fits in std::function without allocating
  }

  /// Makes idle workers stop spinning and yield, as another rank is about to need their cores.
  void release_cores() { resting_.store(true, std::memory_order_relaxed); }

 private:
  using Job = std::function<void(int, int)>;

  struct Group {
    // Idle workers spin and sleep on this line, which is written once for each job.
    alignas(kCacheLineBytes) std::atomic<int> jobs_posted = 0;
    int workers = 0;
    int posted_tasks = 0;
    // Read only by a thread that holds a claim, and so only while the job is live.
    int end_index = 0;
    int index_step = 1;

    /// A claim counts down, and holds if it found a positive number. So a late one is either void, or a
    /// proper claim on the next job.
    alignas(kCacheLineBytes) std::atomic<int> unclaimed = 0;

    alignas(kCacheLineBytes) std::atomic<int> sleepers = 0;
    std::atomic<int> wakeups_owed = 0;

    void post(int first_index, int tasks, int step);
    void announce(bool has_caller);
    void wake_some();
  };

  void run_job(int count, const Job& job, std::span<const int> tasks_by_group);
  void await_tasks();
  void keep_workers_off_this_core();
  void work(int thread, int home);
  void run_unclaimed_tasks(int thread, int home);
  void stop();

  std::vector<Group> groups_;
  std::vector<std::thread> workers_;
  int callers_core_ = -1;
  std::atomic<bool> stopping_ = false;

  alignas(kCacheLineBytes) const Job* job_ = nullptr;
  std::atomic<bool> resting_ = false;

  alignas(kCacheLineBytes) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> caller_sleeps_ = false;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
};

}  // namespace cleave::inline base
