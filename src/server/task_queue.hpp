#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace cleave::server {

/// Must not throw.
using Task = std::function<void()>;

/// Threads for work that must not hold up the network or the engine. Unlike Asio's, it can be told to stop
/// while others still hold it and push to it.
class TaskQueue {
 public:
  explicit TaskQueue(int threads);
  ~TaskQueue() { stop(); }

  /// Drops the task and returns false once the queue is stopping.
  bool push(Task task);
  /// Finishes the tasks that it has taken, and ends the threads.
  void stop();

 private:
  Task next();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

/// Runs its tasks on a TaskQueue one at a time and in order, so that they share state without locks.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  explicit Strand(std::shared_ptr<TaskQueue> queue) : queue_(std::move(queue)) {}

  void push(Task task);

 private:
  void drain();

  std::shared_ptr<TaskQueue> queue_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool draining_ = false;
};

}  // namespace cleave::server
