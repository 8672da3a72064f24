#include "server/core/workers.hpp"

#include <atomic>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

namespace cleave::core {

namespace asio = boost::asio;

struct Workers::Pools {
  std::atomic<int> unfinished_tasks = 0;
  asio::thread_pool small{4};
  asio::thread_pool medium{2};
  asio::thread_pool large{2};
};

Workers::Workers() : pools_(std::make_unique<Pools>()) {}

Workers::~Workers() = default;

void Workers::post(std::int64_t bytes, std::function<void()> task) {
  asio::thread_pool& larger = bytes <= kMaxMediumBytes ? pools_->medium : pools_->large;
  std::atomic<int>& unfinished = pools_->unfinished_tasks;
  ++unfinished;
  asio::post(bytes <= kMaxSmallBytes ? pools_->small : larger, [&unfinished, task = std::move(task)] {
    task();
    if (--unfinished == 0) unfinished.notify_all();
  });
}

void Workers::join() {
  // A pool's own `join` would end it while a task of another pool may still post to it.
  while (const int count = pools_->unfinished_tasks) pools_->unfinished_tasks.wait(count);
  for (asio::thread_pool* pool : {&pools_->small, &pools_->medium, &pools_->large}) pool->join();
}

struct Strand::Timer : asio::steady_timer {
  using asio::steady_timer::steady_timer;
};

Strand::Strand(Workers& workers) : workers_(&workers) {}

Strand::~Strand() = default;

void Strand::post(std::int64_t bytes, Step step) {
  const std::lock_guard lock(mutex_);
  if (workers_ == nullptr) return;
  waiting_.push_back(std::move(step));
  waiting_bytes_ += bytes;
  if (!is_running_) schedule();
}

void Strand::post_at(Clock::time_point time, Step step) {
  const std::lock_guard lock(mutex_);
  if (workers_ == nullptr) return;
  timer_ = std::make_unique<Timer>(workers_->pools_->small, time);
  timer_->async_wait([self = shared_from_this(), step = std::move(step)](boost::system::error_code error) {
    if (!error) self->post(0, step);
  });
}

void Strand::set_shared_bytes(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  shared_bytes_ = bytes;
}

void Strand::close() {
  std::vector<Step> dropped;  // freed after the lock, for which the engine's thread may be waiting
  const std::lock_guard lock(mutex_);
  workers_ = nullptr;
  timer_.reset();
  dropped.swap(waiting_);
}

void Strand::schedule() {
  is_running_ = !waiting_.empty();
  if (!is_running_) return;
  workers_->post(shared_bytes_ + std::exchange(waiting_bytes_, 0),
                 [self = shared_from_this(), steps = std::exchange(waiting_, {})] { self->run(steps); });
}

void Strand::run(const std::vector<Step>& steps) {
  for (const Step& step : steps) {
    step();
    if (workers_ == nullptr) return;  // only a step changes it
  }
  const std::lock_guard lock(mutex_);
  schedule();
}

}  // namespace cleave::core
