#pragma once

#include <algorithm>
#include <string>

namespace cleave::inline base {

/// The processor time of a thread pool's jobs of one name and size, summed over their runs.
struct JobTime {
  std::string name;
  std::string previous;  // the job before it
  int tasks = 0;
  double largest_share = 0;  // of one task in the job's work, as planned
  int runs = 0;
  double serial_seconds = 0;  // on the calling thread, between the two jobs
  double task_seconds = 0;
  double lane_seconds = 0;  // how long the tasks would last on the threads that they were cut for

  void add(const JobTime& more) {
    largest_share = std::max(largest_share, more.largest_share);
    runs += more.runs;
    serial_seconds += more.serial_seconds;
    task_seconds += more.task_seconds;
    lane_seconds += more.lane_seconds;
  }
};

}  // namespace cleave::inline base
