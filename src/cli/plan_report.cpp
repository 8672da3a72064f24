#include "cli/plan_report.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"

namespace cleave::cli {
namespace {

using planning::Layout;
using planning::Limit;
using planning::Memory;
using planning::Speed;

struct RankRow {
  const char* role;
  int index;
  Memory memory;
};

std::vector<RankRow> rank_rows(const PlanReport& report) {
  const Layout& layout = report.forecast.layout;
  std::vector<RankRow> rows;
  rows.reserve(layout.attention_ranks() + layout.ffn_ranks());
  for (int rank = 0; rank < layout.attention_ranks(); ++rank)
    rows.push_back({"attention", rank,
                    planning::attention_memory(layout, report.question.workload, rank % layout.shards())});
  for (int rank = 0; rank < layout.ffn_ranks(); ++rank)
    rows.push_back({"ffn", rank, planning::ffn_memory(layout, rank)});
  return rows;
}

/// Includes the front end's memory.
Memory sum_of(const std::vector<RankRow>& rows) {
  Memory sum{.working = planning::kFrontEndBytes};
  for (const RankRow& row : rows)
    sum = {sum.weights + row.memory.weights, sum.cache + row.memory.cache, sum.working + row.memory.working};
  return sum;
}

std::int64_t cache_bytes_per_token(const Layout& layout) {
  return layout.model().page_bytes / layout.model().shape.cache.page_tokens;
}

std::string size(double bytes) { return format_byte_size(std::llround(bytes)); }

std::string describe_memory(const PlanReport& report) {
  const auto line = [](const std::string& name, const Memory& memory) {
    return fmt::format("  {:<14}{:>12}{:>12}{:>12}{:>12}\n", name, format_byte_size(memory.weights),
                       format_byte_size(memory.cache), format_byte_size(memory.working),
                       format_byte_size(memory.total()));
  };
  const planning::Workload& workload = report.question.workload;
  std::string text = fmt::format("Memory, for {} of {} in each replica\n  {:<14}{:>12}{:>12}{:>12}{:>12}\n",
                                 counted(workload.sequences, "sequence"), counted(workload.context, "token"),
                                 "", "weights", "cache", "working", "total");
  text += line("front end", {.working = planning::kFrontEndBytes});
  const std::vector<RankRow> rows = rank_rows(report);
  for (const RankRow& row : rows) text += line(fmt::format("{} {}", row.role, row.index), row.memory);
  text += line("all", sum_of(rows));
  if (const planning::ModelSizes& model = report.forecast.layout.model(); model.shape.drafter) {
    text += fmt::format("  The weights include {} for the {} drafter. The speeds are those without drafts.\n",
                        format_byte_size(model.drafter_bytes), name_of(model.shape.drafter->kind));
  } else if (report.left_out_drafter_bytes > 0) {
    text += fmt::format("  The checkpoint's drafter of {} is left out, as it does not fit.\n",
                        format_byte_size(report.left_out_drafter_bytes));
  }
  return text;
}

std::string describe_token(const Layout& layout) {
  const std::int64_t state_bytes = layout.model().state_bytes;
  const planning::Traffic traffic = layout.traffic_with(0, layout.ffn_ranks());
  return fmt::format(
      "Each token\n  cache  {} on each rank of its replica{}\n  wire   {} to the experts, {} back\n",
      format_byte_size(cache_bytes_per_token(layout)),
      state_bytes > 0 ? fmt::format(", and {} for its sequence", format_byte_size(state_bytes)) : "",
      size(traffic.dispatch), size(traffic.combine));
}

std::string advice(const std::vector<Speed>& speeds) {
  std::vector<std::string_view> helped;
  for (const Speed& speed : speeds) {
    if (speed.is_worth_a_machine()) helped.push_back(speed.name);
  }
  if (!helped.empty())
    return fmt::format("Another machine of experts would help: {}.", fmt::join(helped, ", "));
  const Limit limit = speeds.back().rate.bottleneck;
  const bool attention_limits = limit == Limit::attention_memory || limit == Limit::attention_arithmetic;
  return fmt::format(
      "Another machine of experts would not help.{}",
      attention_limits ? " Another attention replica would serve more sequences, but none faster." : "");
}

std::string describe_speeds(const PlanReport& report) {
  const planning::Hardware& hardware = report.question.hardware;
  std::string text = fmt::format(
      "Tokens per second, at most, with {:g} GB/s of memory, {:g} TFLOPS and a link of {:g} Gbit/s and "
      "{:g} us for each {}\n  {:<14}{:>10}  {:<31}{}\n",
      hardware.memory_bytes_per_second / 1e9, hardware.teraflops, hardware.link_bytes_per_second * 8 / 1e9,
      hardware.round_trip_microseconds, report.question.machines.empty() ? "rank" : "machine", "", "rate",
      "bottleneck", "with another machine");
  for (const Speed& speed : report.forecast.speeds) {
    text += fmt::format("  {:<14}{:>10.1f}  {:<31}{:+d} %\n", speed.name, speed.rate.tokens_per_second,
                        name_of(speed.rate.bottleneck), std::lround(100 * speed.gain_from_another_machine));
  }
  return text + advice(report.forecast.speeds) + "\n";
}

std::string describe_shortage(const PlanReport& report, const planning::Shortage& shortage) {
  const std::string missing = format_byte_size(shortage.bytes);
  if (shortage.machine) {
    return fmt::format(
        "It does not fit, and another machine would not help: machine {} is {} short before it holds any "
        "expert. {}\n",
        *shortage.machine + 1, missing,
        *shortage.machine == 0 ? "Name the largest first, or plan for fewer ranks, sequences or tokens."
                               : "Leave it out.");
  }
  const std::int64_t largest =
      std::ranges::max(report.forecast.machines, {}, &planning::MachineUse::usable_bytes).usable_bytes;
  return fmt::format(
      "It does not fit: the machines are {} short, which takes at least {} like the largest.\n", missing,
      counted(ceil_div(shortage.bytes, largest), "more machine"));
}

std::string describe_machines(const PlanReport& report) {
  const std::vector<planning::MachineUse>& machines = report.forecast.machines;
  std::string text = machines.size() == 1
                         ? "It fits.\n"
                         : "It fits. On every machine, set FIRST to the address of machine 1, and "
                           "CLEAVE_CLUSTER_TOKEN to one secret.\n";
  for (std::size_t index = 0; index < machines.size(); ++index) {
    text += fmt::format("  Machine {} needs {} of its {}:\n    {}\n", index + 1,
                        format_byte_size(machines[index].needed_bytes),
                        format_byte_size(report.question.machines[index]),
                        fmt::join(report.commands[index], " &\n    "));
  }
  return text;
}

OrderedJson with_memory(OrderedJson object, const Memory& memory) {
  object.update({{"weight_bytes", memory.weights},
                 {"cache_bytes", memory.cache},
                 {"working_bytes", memory.working},
                 {"memory_bytes", memory.total()}});
  return object;
}

void add_speeds(const std::vector<Speed>& speeds, OrderedJson& document) {
  for (const Speed& speed : speeds) {
    document["rates"].push_back({{"name", speed.name},
                                 {"tokens_per_second", speed.rate.tokens_per_second},
                                 {"bottleneck", name_of(speed.rate.bottleneck)},
                                 {"gain_from_another_machine", speed.gain_from_another_machine}});
  }
  document["another_machine_helps"] = std::ranges::any_of(speeds, &Speed::is_worth_a_machine);
}

void add_machines(const PlanReport& report, OrderedJson& document) {
  const planning::Forecast& forecast = report.forecast;
  document["fits"] = !forecast.shortage;
  if (forecast.shortage) {
    document["missing_bytes"] = forecast.shortage->bytes;
    document["another_machine_helps"] = !forecast.shortage->machine;
    return;
  }
  for (std::size_t index = 0; index < forecast.machines.size(); ++index) {
    document["machines"].push_back({{"memory_bytes", report.question.machines[index]},
                                    {"needed_bytes", forecast.machines[index].needed_bytes},
                                    {"commands", report.commands[index]}});
  }
}

}  // namespace

std::string as_text(const PlanReport& report) {
  const planning::Forecast& forecast = report.forecast;
  const Layout& layout = forecast.layout;
  std::vector<std::string> sections = {
      fmt::format("{}: {} of {}, and {}\n", report.model_name, counted(layout.options().replicas, "replica"),
                  counted(layout.shards(), "attention rank"), counted(layout.ffn_ranks(), "FFN rank")),
      describe_memory(report), describe_token(layout),
      forecast.shortage ? describe_shortage(report, *forecast.shortage) : describe_speeds(report)};
  if (report.question.machines.empty())
    sections.emplace_back("To see whether it fits, give each machine's memory, as in --machines 64G,64G.\n");
  if (!report.commands.empty()) sections.push_back(describe_machines(report));
  return fmt::format("{}", fmt::join(sections, "\n"));
}

std::string as_json(const PlanReport& report) {
  const Layout& layout = report.forecast.layout;
  const std::vector<RankRow> rows = rank_rows(report);
  const planning::Traffic traffic = layout.traffic_with(0, layout.ffn_ranks());
  OrderedJson document = with_memory({{"model", report.model_name},
                                      {"data_parallel_size", layout.options().replicas},
                                      {"tensor_parallel_size", layout.shards()},
                                      {"ffn_ranks", layout.ffn_ranks()},
                                      {"context", report.question.workload.context},
                                      {"concurrency", report.question.workload.sequences},
                                      {"cache_bytes_per_token", cache_bytes_per_token(layout)},
                                      {"cache_bytes_per_sequence", layout.model().state_bytes},
                                      {"drafter_weight_bytes", layout.model().drafter_bytes},
                                      {"dispatch_bytes_per_token", traffic.dispatch},
                                      {"combine_bytes_per_token", traffic.combine}},
                                     sum_of(rows));
  for (const RankRow& row : rows)
    document["ranks"].push_back(with_memory({{"role", row.role}, {"index", row.index}}, row.memory));
  add_speeds(report.forecast.speeds, document);
  if (!report.question.machines.empty()) add_machines(report, document);
  return document.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace cleave::cli
