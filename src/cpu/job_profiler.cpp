#include "cpu/job_profiler.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace cleave::cpu {

double longest_lane(std::span<const double> task_seconds, int threads) {
  std::vector<double> lanes(threads);
  for (const double seconds : task_seconds) *std::ranges::min_element(lanes) += seconds;
  return std::ranges::max(lanes);
}

JobProfiler::JobProfiler(int threads) : threads_(threads) {
  for (int sample = 0; sample < 100; ++sample) {
    const double start = thread_processor_seconds();
    clock_seconds_ = std::min(clock_seconds_, thread_processor_seconds() - start);
  }
}

double JobProfiler::seconds_since(double start) const {
  return std::max(thread_processor_seconds() - start - clock_seconds_, 0.0);
}

void JobProfiler::begin_job(int tasks) {
  serial_seconds_ = seconds_since(last_end_);
  task_seconds_.assign(tasks, 0);
}

void JobProfiler::end_job(std::string_view name, double largest_share) {
  const auto tasks = static_cast<int>(task_seconds_.size());
  const JobTime run{std::string(name),
                    std::string(previous_),
                    tasks,
                    largest_share,
                    1,
                    serial_seconds_,
                    std::accumulate(task_seconds_.begin(), task_seconds_.end(), 0.0),
                    longest_lane(task_seconds_, threads_)};
  if (const auto [job, is_new] = jobs_.try_emplace({name, previous_, tasks}, run); !is_new)
    job->second.add(run);
  previous_ = name;
  last_end_ = thread_processor_seconds();
}

std::vector<JobTime> JobProfiler::take() {
  begin_job(0);
  end_job("the end", 0);
  std::vector<JobTime> jobs;
  for (auto& [key, job] : std::exchange(jobs_, {})) jobs.push_back(std::move(job));
  last_end_ = thread_processor_seconds();
  return jobs;
}

}  // namespace cleave::cpu
