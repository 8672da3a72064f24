#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <utility>

namespace boost::asio {
class thread_pool;  // NOLINT(readability-identifier-naming): Asio is slow to compile
}  // namespace boost::asio

namespace cleave::ranks {

template <typename Result>
bool is_ready(const std::future<Result>& result) {
  return result.valid() && result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

/// Waits for a disk on behalf of a rank, which never does. Its jobs run in order.
class IoThread {
 public:
  /// It calls `wake` after each job.
  explicit IoThread(std::function<void()> wake);
  /// Drops the jobs that have not begun.
  ~IoThread();

  template <typename Job>
  auto post(Job job) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Job>()>>(std::move(job));
    auto result = task->get_future();
    run([task] { (*task)(); });
    return result;
  }
  /// Whether one job has been running for so long that nobody should wait for it. Ask regularly.
  bool is_stalled(double now);

 private:
  void run(std::function<void()> job);

  std::function<void()> wake_;
  std::int64_t posted_ = 0;
  std::atomic<std::int64_t> finished_ = 0;
  std::int64_t seen_finished_ = 0;
  std::optional<double> waiting_since_;
  std::unique_ptr<boost::asio::thread_pool> pool_;
};

}  // namespace cleave::ranks
