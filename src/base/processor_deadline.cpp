#include "base/processor_deadline.hpp"

#include <ctime>

namespace cleave::inline base {
namespace {

double seconds_on(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

double thread_processor_seconds() { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

ProcessorDeadline::ProcessorDeadline(double seconds)
    : end_processor_seconds_(thread_processor_seconds() + seconds),
      earliest_wall_seconds_(seconds_on(CLOCK_MONOTONIC_COARSE) + seconds) {}

bool ProcessorDeadline::has_passed() {
  const double wall_seconds = seconds_on(CLOCK_MONOTONIC_COARSE);
  if (wall_seconds < earliest_wall_seconds_) return false;
  const double seconds_left = end_processor_seconds_ - thread_processor_seconds();
  earliest_wall_seconds_ = wall_seconds + seconds_left;
  return seconds_left <= 0;
}

}  // namespace cleave::inline base
