#include "planning/forecast.hpp"

#include <algorithm>
#include <numeric>

namespace cleave::planning {
namespace {

using Sizes = std::vector<std::int64_t>;

/// The operating system keeps a twentieth.
std::int64_t usable(std::int64_t machine_bytes) { return machine_bytes - machine_bytes / 20; }

std::int64_t needed_on(int machine, const Layout& layout, const Workload& workload) {
  return ffn_memory(layout, machine).total() + (machine == 0 ? attention_side_bytes(layout, workload) : 0);
}

/// Even shares are the fastest, so only a machine that lacks the room for one gets a limit.
Sizes limits_for(const Sizes& rooms, std::int64_t expert_bytes) {
  std::vector<std::size_t> by_room(rooms.size());
  std::iota(by_room.begin(), by_room.end(), 0);
  std::ranges::sort(by_room, {}, [&](std::size_t machine) { return rooms[machine]; });
  Sizes limits(rooms.size());
  for (std::int64_t takers = std::ssize(rooms); const std::size_t machine : by_room) {
    if (rooms[machine] >= expert_bytes / takers--) break;
    limits[machine] = std::max<std::int64_t>(rooms[machine], 1);
    expert_bytes -= rooms[machine];
  }
  return limits;
}

Forecast fit_machines(const ModelSizes& model, ClusterOptions options, const Question& question) {
  const int machines = static_cast<int>(question.machines.size());
  options.settings.ffn_ranks = machines;
  Sizes limits(machines);
  Forecast forecast{{model, options, limits}};
  Sizes rooms;
  std::int64_t expert_bytes = 0;
  for (int machine = 0; machine < machines; ++machine) {
    const std::int64_t share = forecast.layout.expert_bytes(machine);
    rooms.push_back(usable(question.machines[machine]) + share -
                    needed_on(machine, forecast.layout, question.workload));
    expert_bytes += share;
  }

  const auto tightest = std::ranges::min_element(rooms);
  const std::int64_t missing = expert_bytes - std::reduce(rooms.begin(), rooms.end());
  if (*tightest < 0) {
    forecast.shortage = {-*tightest, static_cast<int>(tightest - rooms.begin())};
  } else if (missing > 0) {
    forecast.shortage = {missing};
  } else {
    limits = limits_for(rooms, expert_bytes);
    forecast.layout = {model, options, limits};
  }
  for (int machine = 0; machine < machines; ++machine) {
    forecast.machines.push_back({usable(question.machines[machine]),
                                 needed_on(machine, forecast.layout, question.workload), limits[machine]});
  }
  return forecast;
}

Forecast lay_out(const ModelSizes& model, const ClusterOptions& options, const Question& question) {
  if (!question.machines.empty()) return fit_machines(model, options, question);
  return {{model, options, Sizes(options.settings.ffn_ranks, options.expert_memory_bytes)}};
}

/// One more FFN rank, on a machine like the largest.
Layout with_another_machine(const ModelSizes& model, ClusterOptions options, Question question) {
  ++options.settings.ffn_ranks;
  if (!question.machines.empty()) question.machines.push_back(std::ranges::max(question.machines));
  return lay_out(model, options, question).layout;
}

std::vector<std::pair<std::string, Step>> steps_of(const ClusterOptions& options, const Workload& workload) {
  const auto [context, sequences] = workload;
  const int replicas = options.replicas;
  std::vector<std::pair<std::string, Step>> steps = {
      {"prefill", {replicas, 1, std::min(context, options.settings.batch.tokens), context / 2}},
      {"decode 1", {1, 1, 1, context}}};
  if (replicas * sequences > 1)
    steps.push_back(
        {fmt::format("decode {}", replicas * sequences), {replicas, sequences, sequences, context}});
  return steps;
}

}  // namespace

Forecast make_forecast(const ModelSizes& model, const ClusterOptions& options, const Question& question) {
  Forecast forecast = lay_out(model, options, question);
  if (forecast.shortage) return forecast;

  const RankLayout rank_layout = question.machines.empty() ? RankLayout::apart : RankLayout::first_shared;
  const Layout larger = with_another_machine(model, options, question);
  for (const auto& [name, step] : steps_of(options, question.workload)) {
    const Rate rate = estimate_rate(forecast.layout, question.hardware, rank_layout, step);
    const Rate then = estimate_rate(larger, question.hardware, rank_layout, step);
    forecast.speeds.push_back({name, rate, then.tokens_per_second / rate.tokens_per_second - 1});
  }
  return forecast;
}

}  // namespace cleave::planning
