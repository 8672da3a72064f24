#include "base/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <latch>
#include <stdexcept>

#include <gtest/gtest.h>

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
  ThreadPool pool(5);
  for (int job = 0; job < 20; ++job) {
    std::latch all_running(pool.size());
    std::vector<int> threads(pool.size());
    pool.run(pool.size(), [&](int index, int thread) {
      threads[index] = thread;
      all_running.arrive_and_wait();
    });
    std::ranges::sort(threads);
    ASSERT_EQ(threads, (std::vector{0, 1, 2, 3, 4}));
    pool.release_cores();
  }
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
