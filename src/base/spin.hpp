#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace cleave::inline base {

/// Busy-waits until `ready()` holds, or returns false after `timeout`.
template <typename Predicate>
bool spin_until(std::chrono::microseconds timeout, Predicate ready) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!ready()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  return true;
}

/// Like spin_until, but yields the core between checks.
template <typename Predicate>
bool yield_until(std::chrono::microseconds timeout, Predicate ready) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!ready()) {
    std::this_thread::yield();
    if (std::chrono::steady_clock::now() >= deadline) return false;
  }
  return true;
}

/// Waits by yielding, for longer than it is safe to spin, with exponential backoff. After a yield, a busy
/// process may keep the core for milliseconds, whereas a sleeping thread would be woken at once. So each
/// timeout doubles the number of later waits that check only once.
class BackoffSpinner {
 public:
  template <typename Predicate>
  bool wait_until(std::chrono::microseconds timeout, Predicate ready) {
    constexpr int kMaxSkips = 1024;
    if (skips_left_ > 0) {
      --skips_left_;
      return ready();
    }
    if (yield_until(timeout, ready)) {
      penalty_ *= 0.9F;
      return true;
    }
    skips_left_ = static_cast<int>(penalty_);
    penalty_ = std::min<float>(2 * penalty_ + 0.5F, kMaxSkips);
    return ready();
  }

 private:
  int skips_left_ = 0;
  float penalty_ = 0;
};

}  // namespace cleave::inline base
