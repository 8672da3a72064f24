#include "base/thread_pool.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/spin.hpp"

namespace cleave::inline base {
namespace {

// Long enough to bridge the serial work between two matmuls of a decode step.
constexpr std::chrono::microseconds kSpin{100};

// Futexes, as std::atomic can wake only one thread or all.
void sleep_while_equal(std::atomic<int>& word, int value) {
  ::syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}
void wake_sleepers(std::atomic<int>& word, int count) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, count);
}

}  // namespace

void ThreadPool::Group::post(int first_index, int tasks, int step) {
  end_index = first_index + tasks * step;
  index_step = step;
  unclaimed = posted_tasks = tasks;
}

/// Wakes only the threads that the tasks need beyond those that are awake.
void ThreadPool::Group::announce(bool has_caller) {
  ++jobs_posted;
  const int asleep = sleepers;
  if (asleep == 0) return;
  wakeups_owed = std::min(posted_tasks - (workers - asleep) - (has_caller ? 1 : 0), asleep);
  wake_some();
}

/// The kernel wakes threads one by one, so each that is woken takes a part in waking the rest.
void ThreadPool::Group::wake_some() {
  constexpr int kFanOut = 4;
  if (wakeups_owed <= 0) return;
  if (const int owed = wakeups_owed.fetch_sub(kFanOut); owed > 0)
    wake_sleepers(jobs_posted, std::min(owed, kFanOut));
}

ThreadPool::ThreadPool(std::span<const int> threads_by_group, const std::function<void(int)>& on_start)
    : groups_(threads_by_group.size()) {
  try {
    for (int home = 0; home < std::ssize(groups_); ++home) {
      groups_[home].workers = threads_by_group[home] - (home == 0 ? 1 : 0);
      for (int started = 0; started < groups_[home].workers; ++started) {
        workers_.emplace_back([this, on_start, thread = size(), home] {
          if (on_start) on_start(home);
          work(thread, home);
        });
      }
    }
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  for (Group& group : groups_) {
    ++group.jobs_posted;
    wake_sleepers(group.jobs_posted, INT_MAX);
  }
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_job(int count, const Job& job, std::span<const int> tasks_by_group) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) job(index, 0);
    return;
  }
  keep_workers_off_this_core();
  job_ = &job;
  resting_.store(false, std::memory_order_relaxed);
  unfinished_ = count;
  const int groups = static_cast<int>(groups_.size());
  for (int group = 0, first = 0; group < groups; ++group) {
    if (tasks_by_group.empty()) {
      groups_[group].post(group, ceil_div(count - group, groups), groups);
    } else {
      groups_[group].post(first, tasks_by_group[group], 1);
      first += tasks_by_group[group];
    }
  }
  // Only now, or a thread whose task was stolen could find the next group still empty, and go back to sleep.
  for (int group = 0; group < groups; ++group) groups_[group].announce(group == 0);
  run_unclaimed_tasks(0, 0);
  await_tasks();
  if (!has_failed_) return;
  has_failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::await_tasks() {
  if (spin_until(kSpin, [this] { return unfinished_ == 0; })) return;
  caller_sleeps_ = true;
  for (int left = unfinished_; left > 0; left = unfinished_) sleep_while_equal(unfinished_, left);
  caller_sleeps_ = false;
}

/// While another rank's threads are leaving their cores, Linux often wakes a worker on the caller's core.
/// That costs a small pool much of a short job.
void ThreadPool::keep_workers_off_this_core() {
  constexpr int kMaxSmallPoolThreads = 8;
  if (size() > kMaxSmallPoolThreads || groups_.size() > 1) return;
  const int core = ::sched_getcpu();
  if (core < 0 || std::exchange(callers_core_, core) == core) return;
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) < size()) return;
  CPU_CLR(core, &cores);
  for (std::thread& worker : workers_) ::pthread_setaffinity_np(worker.native_handle(), sizeof cores, &cores);
}

void ThreadPool::work(int thread, int home) {
  Group& group = groups_[home];
  for (int seen = group.jobs_posted; !stopping_; seen = group.jobs_posted) {
    run_unclaimed_tasks(thread, home);
    const auto has_news = [&] { return group.jobs_posted != seen; };
    spin_until(kSpin, [&] { return has_news() || resting_; });
    // A core that falls idle is slow to wake for the rank that wants it next.
    if (resting_ && !has_news()) yield_until(kSpin, has_news);
    if (has_news()) continue;
    ++group.sleepers;
    sleep_while_equal(group.jobs_posted, seen);
    --group.sleepers;
    group.wake_some();
  }
}

void ThreadPool::run_unclaimed_tasks(int thread, int home) {
  int done = 0;
  for (std::size_t visited = 0; visited < groups_.size(); ++visited) {
    Group& group = groups_[(home + visited) % groups_.size()];
    // The load spares an exhausted counter the write.
    while (group.unclaimed > 0) {
      const int left = group.unclaimed.fetch_sub(1);
      if (left <= 0) break;
      try {
        (*job_)(group.end_index - left * group.index_step, thread);
      } catch (...) {
        if (!has_failed_.exchange(true)) failure_ = std::current_exception();
      }
      ++done;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done && caller_sleeps_) wake_sleepers(unfinished_, 1);
}

}  // namespace cleave::inline base
