#include "planning/work_time.hpp"

#include <cmath>
#include <limits>
#include <vector>

namespace cleave::planning {
namespace {

/// The binomial CDF: the chance that at most 0, 1, ... of `trials` succeed.
std::vector<double> binomial_at_most(int trials, double chance) {
  chance = std::min(chance, 1 - 1e-12);
  const double odds = chance / (1 - chance);
  std::vector<double> at_most(trials + 1, 1);
  double log_mass = trials * std::log1p(-chance);
  double sum = 0;
  for (int count = 0; count < trials; ++count) {
    at_most[count] = sum += std::exp(log_mass);
    log_mass += std::log(odds * (trials - count) / (count + 1));
  }
  return at_most;
}

}  // namespace

std::string_view name_of(Limit limit) {
  constexpr std::array<std::string_view, 6> kNames = {
      "attention's memory bandwidth", "attention's arithmetic", "the experts' memory bandwidth",
      "the experts' arithmetic",      "link bandwidth",         "link latency"};
  return kNames.at(static_cast<std::size_t>(limit));
}

double expected_longest(std::span<const ExpertWork> processors, double chance) {
  if (processors.size() == 1) return processors.front().mean(chance).seconds();
  // By `seconds`, the processor is done with this chance.
  struct Point {
    double seconds;
    std::size_t processor;
    double is_done;
  };
  std::vector<Point> points;
  double least = std::numeric_limits<double>::infinity();  // as some expert is always chosen
  for (std::size_t index = 0; const ExpertWork& work : processors) {
    const double certain = work.certain.seconds();
    const double each = work.of_expert.seconds();
    if (work.experts > 0) least = std::min(least, certain + each);
    for (int count = 0; const double at_most : binomial_at_most(work.experts, chance))
      points.push_back({certain + count++ * each, index, at_most});
    ++index;
  }
  std::ranges::sort(points, {}, [](const Point& point) { return std::pair(point.seconds, point.is_done); });

  std::vector<double> are_done(processors.size());
  double expected = 0;
  for (double all_were_done = 0; const Point& point : points) {
    are_done[point.processor] = point.is_done;
    const double all_are_done = std::reduce(are_done.begin(), are_done.end(), 1.0, std::multiplies{});
    expected += (all_are_done - all_were_done) * point.seconds;
    all_were_done = all_are_done;
  }
  return std::max(expected, least);
}

}  // namespace cleave::planning
