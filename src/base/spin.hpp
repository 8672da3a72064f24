#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace cleave::inline base {

/// Busy-waits until `ready()` holds, or gives up after `patience` and returns false.
template <typename Predicate>
bool spin_until(std::chrono::microseconds patience, Predicate ready) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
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

/// The same, but it offers the core to others between looks.
template <typename Predicate>
bool yield_until(std::chrono::microseconds patience, Predicate ready) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!ready()) {
    std::this_thread::yield();
    if (std::chrono::steady_clock::now() >= deadline) return false;
  }
  return true;
}

/// Waits by yielding, for longer than it is safe to spin. A busy process may then keep the core for
/// milliseconds, where a sleeper would have been woken at once. So each wait that runs out doubles the number
/// of later ones that look only once.
class CourteousSpinner {
 public:
  template <typename Predicate>
  bool wait_until(std::chrono::microseconds patience, Predicate ready) {
    constexpr int kMaxSkips = 1024;
    if (skips_left_ > 0) {
      --skips_left_;
      return ready();
    }
    if (yield_until(patience, ready)) {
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
