#pragma once

#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/job_time.hpp"
#include "base/processor_deadline.hpp"

namespace cleave::cpu {

/// How long tasks last on so many threads, if each in order goes to the thread that is free first.
double longest_lane(std::span<const double> task_seconds, int threads);

/// Times jobs and the serial work between them, to project them onto more threads than there are cores. It
/// reads each thread's own processor time, which other processes hardly disturb.
class JobProfiler {
 public:
  explicit JobProfiler(int threads);

  void begin_job(int tasks);
  /// From any thread.
  template <typename Task>
  void time_task(int index, const Task& task) {
    const double start = thread_processor_seconds();
    task();
    task_seconds_[index] = seconds_since(start);
  }
  void end_job(std::string_view name, double largest_share);

  /// All since the last call. The serial work at the end comes before a job with no tasks.
  std::vector<JobTime> take();

 private:
  double seconds_since(double start) const;

  int threads_;
  double clock_seconds_ = 1;  // that a reading of the clock takes itself
  std::vector<double> task_seconds_;
  double serial_seconds_ = 0;
  double last_end_ = thread_processor_seconds();
  std::string_view previous_ = "start";
  std::map<std::tuple<std::string_view, std::string_view, int>, JobTime> jobs_;
};

}  // namespace cleave::cpu
