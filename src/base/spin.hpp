#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace cleave {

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

/// Spins for longer than is safe with `spin_until`, by offering the core to others between looks. A busy
/// process may keep it for milliseconds, where a sleeper would have been woken at once. So each wait that
/// runs long doubles the number of later ones for which it does not spin.
class CourteousSpinner {
 public:
  template <typename Predicate>
  bool wait_until(std::chrono::microseconds patience, Predicate ready) {
    constexpr int kMostSkips = 1024;
    if (skips_left_ > 0) {
      --skips_left_;
      return ready();
    }
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!ready()) {
      std::this_thread::yield();
      if (std::chrono::steady_clock::now() < deadline) continue;
      skips_left_ = static_cast<int>(penalty_);
      penalty_ = std::min<float>(2 * penalty_ + 0.5F, kMostSkips);
      return ready();
    }
    penalty_ *= 0.9F;
    return true;
  }

 private:
  int skips_left_ = 0;
  float penalty_ = 0;
};

}  // namespace cleave
