#include "server/task_queue.hpp"

#include <utility>

namespace cleave::server {

TaskQueue::TaskQueue(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (const Task task = next()) task();
    });
  }
}

bool TaskQueue::push(Task task) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return false;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
  return true;
}

void TaskQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

Task TaskQueue::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
  if (tasks_.empty()) return nullptr;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void Strand::push(Task task) {
  const std::lock_guard lock(mutex_);
  if (!draining_) draining_ = queue_->push([self = shared_from_this()] { self->drain(); });
  if (draining_) tasks_.push_back(std::move(task));
}

void Strand::drain() {
  while (true) {
    std::vector<Task> batch;
    {
      const std::lock_guard lock(mutex_);
      batch.swap(tasks_);
      draining_ = !batch.empty();
    }
    if (batch.empty()) return;
    for (const Task& task : batch) task();
  }
}

}  // namespace cleave::server
