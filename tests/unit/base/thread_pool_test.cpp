#include "base/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <latch>
#include <mutex>
#include <numeric>
#include <stdexcept>

#include <gtest/gtest.h>
#include <unistd.h>

namespace cleave {
namespace {

/// Counts in plain memory, so that ThreadSanitizer also checks that a job's writes are published.
void run_many_jobs(ThreadPool& pool) {
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 23);
    std::vector<int> runs_by_thread(pool.size());
    pool.run(static_cast<int>(runs.size()), [&](int index, int thread) {
      if ((job + index) % 97 == 0) std::this_thread::yield();
      ++runs.at(index);
      ++runs_by_thread.at(thread);
    });
    ASSERT_EQ(runs, std::vector(runs.size(), 1)) << "job " << job;
    if (job % 7 == 0) pool.release_cores();
    if (job % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));  // the workers fall asleep
  }
}

TEST(ThreadPool, RunsEveryTaskOnce) {
  for (const int threads : {1, 2, 3, 16}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.size(), threads);
    run_many_jobs(pool);
  }
}

TEST(ThreadPool, SharesCoresWithOtherPools) {
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      ThreadPool pool(4);
      run_many_jobs(pool);
    });
  }
}

TEST(ThreadPool, WakesEveryThreadAndNumbersThemApart) {
  ThreadPool pool(std::array{12, 11});  // more than one thread wakes at a time
  std::vector<int> numbers(pool.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  for (int job = 0; job < 20; ++job) {
    std::latch all_running(pool.size());
    std::vector<int> threads(pool.size());
    pool.run(pool.size(), [&](int index, int thread) {
      threads[index] = thread;
      all_running.arrive_and_wait();
    });
    std::ranges::sort(threads);
    ASSERT_EQ(threads, numbers);
    pool.release_cores();
    if (job % 2 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

TEST(ThreadPool, RunsEveryTaskOnceInGroupsOfAnySize) {
  ThreadPool pool(std::array{1, 3, 2});
  run_many_jobs(pool);
  for (int job = 0; job < 2000; ++job) {
    const std::array tasks_by_group = {job % 3, job % 5, job % 7};
    std::vector<int> runs(job % 3 + job % 5 + job % 7);
    pool.run(static_cast<int>(runs.size()), [&](int index, int) { ++runs.at(index); }, tasks_by_group);
    ASSERT_EQ(runs, std::vector(runs.size(), 1)) << "job " << job;
  }
}

TEST(ThreadPool, LetsAThreadStealOnlyOnceItsGroupsTasksAreTakenAndWaitsForNoStoppedOne) {
  std::latch resumed(1);
  ThreadPool pool(std::array{1, 2}, [&](int /*group*/) { resumed.wait(); });
  std::vector<int> order;
  pool.run(5, [&](int index, int) { order.push_back(index); });
  pool.run(5, [&](int index, int) { order.push_back(index); }, std::array{2, 3});
  resumed.count_down();
  EXPECT_EQ(order, (std::vector{0, 2, 4, 1, 3, 0, 1, 2, 3, 4}));
}

TEST(ThreadPool, WakesNoMoreThreadsThanThereAreTasks) {
  std::mutex mutex;
  std::vector<std::string> folders;
  ThreadPool pool(std::array{12}, [&](int /*group*/) {
    const std::lock_guard lock(mutex);
    folders.push_back("/proc/self/task/" + std::to_string(::gettid()));
  });
  // How often each worker has gone to sleep, once all are asleep.
  const auto sleeps = [&] {
    for (std::vector<std::string> counts;; counts.clear()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      const std::lock_guard lock(mutex);
      for (const std::string& folder : folders) {
        std::ifstream status(folder + "/status");
        bool is_asleep = false;
        for (std::string line; std::getline(status, line);) {
          is_asleep |= line.starts_with("State:\tS");
          if (is_asleep && line.starts_with("voluntary_ctxt_switches")) counts.push_back(line);
        }
      }
      if (std::ssize(counts) == pool.size() - 1) return counts;
    }
  };
  const std::vector<std::string> before = sleeps();
  pool.run(3, [](int, int) {});
  const std::vector<std::string> after = sleeps();
  EXPECT_LE(
      std::inner_product(before.begin(), before.end(), after.begin(), 0, std::plus{}, std::not_equal_to{}),
      2);
}

TEST(ThreadPool, RethrowsFromAnyThreadOnceNoTaskIsRunning) {
  ThreadPool pool(3);
  for (int thrower = 0; thrower < pool.size(); ++thrower) {
    std::latch all_running(pool.size());
    std::atomic<int> finished = 0;
    const auto task = [&](int /*index*/, int thread) {
      all_running.arrive_and_wait();
      if (thread == thrower) throw std::range_error("on purpose");
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      ++finished;
    };
    EXPECT_THROW(pool.run(pool.size(), task), std::range_error);
    EXPECT_EQ(finished, pool.size() - 1);
  }
}

TEST(ThreadPool, IsUsableAfterEveryTaskThrows) {
  for (const int threads : {1, 4}) {
    ThreadPool pool(threads);
    EXPECT_THROW(pool.run(50, [](int, int) { throw std::range_error("on purpose"); }), std::range_error);
    run_many_jobs(pool);
  }
}

TEST(ThreadPool, StopsWhileItsWorkersStartOrSpin) {
  for (int tasks = 0; tasks < 200; ++tasks) {
    std::atomic<int> runs = 0;
    ThreadPool(4).run(tasks % 5, [&](int, int) { ++runs; });
    ASSERT_EQ(runs, tasks % 5);
  }
}

}  // namespace
}  // namespace cleave
