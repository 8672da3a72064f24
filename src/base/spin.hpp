#pragma once

#include <chrono>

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

}  // namespace cleave
