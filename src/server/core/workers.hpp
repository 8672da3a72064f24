#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/timing.hpp"

namespace cleave::core {

/// Threads that read requests or write replies. Small, medium and large tasks each have threads of their own,
/// so that none waits for a far larger one. Thread-safe.
class Workers {
 public:
  static constexpr std::int64_t kMaxSmallBytes = 64 << 10;
  static constexpr std::int64_t kMaxMediumBytes = 1 << 20;

  Workers();
  ~Workers();

  /// `bytes` is roughly the size of the JSON that `task` reads or writes.
  void post(std::int64_t bytes, std::function<void()> task);
  /// Waits for every task, and for those that they post, and ends the threads. Every Strand must be closed by
  /// then.
  void join();

 private:
  friend class Strand;
  struct Pools;
  std::unique_ptr<Pools> pools_;
};

/// Runs steps one after another on Workers. Unlike Asio's strand, it chooses its threads anew for each run of
/// steps, by their size. Thread-safe.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  using Step = std::function<void()>;

  explicit Strand(Workers& workers);
  ~Strand();

  void post(std::int64_t bytes, Step step);
  /// Posts a small step at `time`, in place of any that waits for its time.
  void post_at(Clock::time_point time, Step step);
  /// The size of the data that the steps share, which counts toward every run.
  void set_shared_bytes(std::int64_t bytes);
  /// For a step to call. Drops the other steps, now and later; from then on the strand may outlive its
  /// workers.
  void close();

 private:
  struct Timer;

  void schedule();
  void run(const std::vector<Step>& steps);

  std::mutex mutex_;
  Workers* workers_;  // null once it is closed
  std::unique_ptr<Timer> timer_;
  std::vector<Step> waiting_;
  std::int64_t waiting_bytes_ = 0;
  std::int64_t shared_bytes_ = 0;
  bool is_running_ = false;
};

}  // namespace cleave::core
