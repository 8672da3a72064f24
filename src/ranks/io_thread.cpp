#include "ranks/io_thread.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace cleave::ranks {

IoThread::IoThread(std::function<void()> wake)
    : wake_(std::move(wake)), pool_(std::make_unique<boost::asio::thread_pool>(1)) {}

IoThread::~IoThread() = default;

void IoThread::run(std::function<void()> job) {
  ++posted_;
  boost::asio::post(*pool_, [this, job = std::move(job)] {
    job();
    ++finished_;
    wake_();
  });
}

bool IoThread::is_stalled(double now) {
  constexpr double kPatienceSeconds = 10;
  const std::int64_t finished = finished_;
  if (std::exchange(seen_finished_, finished) != finished) waiting_since_.reset();
  if (finished < posted_ && !waiting_since_) waiting_since_ = now;
  return now - waiting_since_.value_or(now) > kPatienceSeconds;
}

}  // namespace cleave::ranks
