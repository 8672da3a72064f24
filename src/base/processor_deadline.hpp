#pragma once

namespace cleave::inline base {

/// Divides the resource limits on untrusted input, so that fuzzers reach them quickly and often.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr int kLimitDivisor = 512;
#else
constexpr int kLimitDivisor = 1;
#endif

/// The CPU time that the calling thread has used. Reading it takes a system call.
double thread_processor_seconds();

/// A limit on the creating thread's CPU time, not wall time, so that a busy machine fails no request.
class ProcessorDeadline {
 public:
  explicit ProcessorDeadline(double seconds);

  /// Cheap enough for an inner loop.
  bool has_passed();

 private:
  double end_processor_seconds_;
  /// Reading CPU time takes a system call. It cannot run out before this wall time, so we wait until then.
  double earliest_wall_seconds_;
};

}  // namespace cleave::inline base
