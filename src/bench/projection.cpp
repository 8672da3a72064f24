#include "bench/projection.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/strings.hpp"

namespace cleave::bench {
namespace {

double projected_seconds(std::span<const JobTime> jobs) {
  double seconds = 0;
  for (const JobTime& job : jobs) seconds += job.serial_seconds + job.lane_seconds;
  return seconds;
}

/// Sums the jobs that have one `key_of`, and keeps the few with the most `loss_of`.
template <typename KeyOf, typename LossOf>
std::vector<JobTime> worst(std::span<const JobTime> jobs, const KeyOf& key_of, const LossOf& loss_of) {
  constexpr std::size_t kShown = 5;
  std::map<decltype(key_of(JobTime{})), JobTime> sums;
  for (const JobTime& job : jobs) {
    const auto [place, is_new] = sums.try_emplace(key_of(job), job);
    if (!is_new) place->second.add(job);
  }
  std::vector<JobTime> list(sums.size());
  std::ranges::transform(sums, list.begin(), [](const auto& entry) { return entry.second; });
  std::ranges::sort(list, std::greater{}, loss_of);
  list.resize(std::min(list.size(), kShown));
  return list;
}

}  // namespace

double projected_speedup(std::span<const JobTime> jobs) {
  double seconds = 0;
  for (const JobTime& job : jobs) seconds += job.serial_seconds + job.task_seconds;
  return seconds / projected_seconds(jobs);
}

OrderedJson projection_json(std::span<const JobTime> jobs, int threads) {
  const double whole = projected_seconds(jobs);
  OrderedJson stretches = OrderedJson::array();
  const auto place_of = [](const JobTime& job) { return std::pair(job.previous, job.name); };
  for (const JobTime& job : worst(jobs, place_of, &JobTime::serial_seconds)) {
    stretches.push_back({{"after", job.previous},
                         {"before", job.name},
                         {"microseconds", 1e6 * job.serial_seconds / job.runs},
                         {"share_of_time", job.serial_seconds / whole}});
  }

  OrderedJson worst_jobs = OrderedJson::array();
  const auto kind_of = [](const JobTime& job) { return std::pair(job.name, job.tasks); };
  const auto idle_seconds = [&](const JobTime& job) { return job.lane_seconds - job.task_seconds / threads; };
  for (const JobTime& job : worst(jobs, kind_of, idle_seconds)) {
    if (job.tasks == 0) continue;
    worst_jobs.push_back({{"name", job.name},
                          {"tasks", job.tasks},
                          {"largest_task_share", job.largest_share},
                          {"speedup", job.task_seconds / job.lane_seconds},
                          {"share_of_time", job.lane_seconds / whole}});
  }
  return {{"projected_speedup", projected_speedup(jobs)},
          {"serial_stretches", stretches},
          {"worst_jobs", worst_jobs}};
}

std::string projection_text(const OrderedJson& projection, int threads) {
  const auto number = [](const OrderedJson& object, const char* key) { return object[key].get<double>(); };
  std::string text = fmt::format("  projected speed-up on {}: {:.1f}, with these shares of the time\n",
                                 counted(threads, "thread"), number(projection, "projected_speedup"));
  for (const OrderedJson& job : projection["worst_jobs"]) {
    text += fmt::format("  {:5.1f} %  {}, as {}: speed-up {:.1f}\n", 100 * number(job, "share_of_time"),
                        job["name"].get<std::string>(), counted(job["tasks"].get<int>(), "task"),
                        number(job, "speedup"));
  }
  for (const OrderedJson& stretch : projection["serial_stretches"]) {
    text += fmt::format("  {:5.1f} %  serial, between {} and {}: {:.1f} µs\n",
                        100 * number(stretch, "share_of_time"), stretch["after"].get<std::string>(),
                        stretch["before"].get<std::string>(), number(stretch, "microseconds"));
  }
  return text;
}

}  // namespace cleave::bench
