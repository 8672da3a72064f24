#pragma once

namespace cleave::inline base {

/// Divides the limits on what a file may make us do. Fuzzers must reach them often, and soon.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr int kLimitDivisor = 512;
#else
constexpr int kLimitDivisor = 1;
#endif

/// A limit on the processor time of the thread that makes it, so that a busy machine fails no request.
class ProcessorDeadline {
 public:
  explicit ProcessorDeadline(double seconds);

  /// Cheap enough for an inner loop.
  bool has_passed();

 private:
  double end_processor_seconds_;
  /// The processor's clock is a system call away, but cannot reach the end before the wall clock is here.
  double earliest_wall_seconds_;
};

}  // namespace cleave::inline base
