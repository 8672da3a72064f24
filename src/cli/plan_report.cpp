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

using planning::Favour;
using planning::Layout;
using planning::Memory;
using planning::Speed;

struct RankRow {
  const char* role;
  int index;
  Memory memory;
  planning::Site site;
};

std::vector<RankRow> rank_rows(const PlanReport& report) {
  const Layout& layout = report.forecast.layout;
  std::vector<RankRow> rows;
  rows.reserve(layout.attention_ranks() + layout.ffn_ranks());
  for (int rank = 0; rank < layout.attention_ranks(); ++rank)
    rows.push_back({"attention", rank,
                    planning::attention_memory(layout, report.forecast.workload, rank % layout.shards()),
                    layout.sites()[layout.attention_site(rank)]});
  for (int rank = 0; rank < layout.ffn_ranks(); ++rank)
    rows.push_back({"ffn", rank, planning::ffn_memory(layout, rank), layout.sites()[layout.ffn_site(rank)]});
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
  return layout.page_bytes() / layout.shape().cache.page_tokens;
}

std::string size(double bytes) { return format_byte_size(std::llround(bytes)); }

std::string name_of_site(const planning::Site& site) {
  return fmt::format("{}machine {}", site.is_gpu ? "a GPU of " : "", site.machine + 1);
}

const char* word_for(Favour favour) { return favour == Favour::one_stream ? "one" : "many"; }

std::string describe_ranks(const Layout& layout) {
  const auto place = [&](protocol::Role role) { return layout.options().is_on_gpu(role) ? " on GPUs" : ""; };
  return fmt::format("{} of {}{}, and {}{}", counted(layout.options().replicas, "replica"),
                     counted(layout.shards(), "attention rank"), place(protocol::Role::attention),
                     counted(layout.ffn_ranks(), "FFN rank"),
                     layout.ffn_ranks() > 0 ? place(protocol::Role::ffn) : "");
}

std::string describe_memory(const PlanReport& report) {
  const auto line = [](const std::string& name, const Memory& memory, const std::string& place = "") {
    return fmt::format("  {:<14}{:>12}{:>12}{:>12}{:>12}{}\n", name, format_byte_size(memory.weights),
                       format_byte_size(memory.cache), format_byte_size(memory.working),
                       format_byte_size(memory.total()), place);
  };
  const planning::Workload& workload = report.forecast.workload;
  std::string text = fmt::format("Memory, for {} of {} in each replica\n  {:<14}{:>12}{:>12}{:>12}{:>12}\n",
                                 counted(workload.sequences, "sequence"), counted(workload.context, "token"),
                                 "", "weights", "cache", "working", "total");
  text += line("front end", {.working = planning::kFrontEndBytes});
  const std::vector<RankRow> rows = rank_rows(report);
  for (const RankRow& row : rows) {
    text += line(fmt::format("{} {}", row.role, row.index), row.memory,
                 report.question.machines.empty() ? "" : "  on " + name_of_site(row.site));
  }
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
  const std::int64_t state_bytes = layout.state_bytes();
  const planning::Traffic traffic = layout.traffic_with(0, layout.ffn_ranks());
  return fmt::format(
      "Each token\n  cache  {} on each rank of its replica{}\n  wire   {} to the experts, {} back\n",
      format_byte_size(cache_bytes_per_token(layout)),
      state_bytes > 0 ? fmt::format(", and {} for its sequence", format_byte_size(state_bytes)) : "",
      size(traffic.dispatch), size(traffic.combine));
}

std::string advice(const PlanReport& report) {
  std::vector<std::string_view> helped;
  for (const Speed& speed : report.forecast.speeds) {
    if (speed.is_worth_a_machine()) helped.push_back(speed.name);
  }
  return fmt::format("Another machine {} would {}{}.\n",
                     report.question.machines.empty() ? "of experts" : "like the largest",
                     helped.empty() ? "not help" : "help: ", fmt::join(helped, ", "));
}

std::string describe_favour(const PlanReport& report) {
  const Favour favour = report.question.favour;
  const std::string text =
      fmt::format("This layout favours {}", favour == Favour::one_stream ? "one stream" : "many streams");
  const std::optional<planning::Estimate>& alternative = report.forecast.alternative;
  if (!alternative) {
    return fmt::format("{}, and no other is faster for {}.\n", text,
                       report.forecast.decode(report.question.other_favour()).name);
  }
  std::vector<std::string> rates;
  rates.reserve(alternative->speeds.size());
  for (const Speed& speed : alternative->speeds)
    rates.push_back(fmt::format("{:.1f} for {}", speed.rate.tokens_per_second, speed.name));
  return fmt::format("{}. --favour {} would take {}:\n  {}\n", text, word_for(report.question.other_favour()),
                     describe_ranks(alternative->layout), fmt::join(rates, ", "));
}

/// Of the machines' CPUs, if they are all alike.
std::string describe_hardware(const Layout& layout) {
  const planning::Roofline first = layout.sites().front().attention;
  const auto is_alike = [&](const planning::Site& site) {
    return site.attention == first && site.experts == first;
  };
  if (!std::ranges::all_of(layout.sites(), is_alike)) return "";
  return fmt::format("{:g} GB/s of memory, {:g} TFLOPS and ", first.bytes_per_second / 1e9, first.teraflops);
}

std::string describe_speeds(const PlanReport& report) {
  const Layout& layout = report.forecast.layout;
  const planning::Network& network = report.question.network;
  const bool has_machines = !report.question.machines.empty();
  std::string text = fmt::format(
      "Tokens per second, estimated with {}a link of {:g} Gbit/s and {:g} us for each {}\n  {:<14}{:>10}  "
      "{:<31}{}\n",
      describe_hardware(layout), network.bytes_per_second * 8 / 1e9, network.round_trip_microseconds,
      has_machines ? "machine" : "rank", "", "rate", "bottleneck", "with another machine");
  for (const Speed& speed : report.forecast.speeds) {
    text += fmt::format("  {:<14}{:>10.1f}  {:<31}{:+d} %\n", speed.name, speed.rate.tokens_per_second,
                        name_of(speed.rate.bottleneck), std::lround(100 * speed.gain_from_another_machine));
  }
  text += advice(report) + (has_machines ? describe_favour(report) : "");
  if (report.question.has_gpus())
    text +=
        "The figures for GPUs are unmeasured: no estimate has been checked on one, and none counts resident "
        "experts.\n";
  return text;
}

std::string describe_shortage(const PlanReport& report, const planning::Shortage& shortage) {
  const std::string missing = format_byte_size(shortage.bytes);
  if (shortage.site) {
    return fmt::format("It does not fit: {} is {} short before it holds any expert. Another machine {}\n",
                       name_of_site(*shortage.site), missing,
                       report.forecast.another_machine_helps
                           ? "like the largest would help."
                           : "would not help, so plan for fewer ranks, sequences or tokens.");
  }
  std::int64_t largest = 0;
  for (const planning::Machine& machine : report.question.machines)
    largest = std::max(largest, planning::usable_bytes(machine.cpu));
  return fmt::format(
      "It does not fit: the machines are {} short, which takes at least {} like the largest.\n", missing,
      counted(ceil_div(shortage.bytes, largest), "more machine"));
}

/// What a machine needs of its RAM, and of the fullest of its GPUs.
struct MachineNeed {
  std::int64_t bytes = 0;
  std::int64_t gpu_bytes = 0;
};

std::vector<MachineNeed> needs_by_machine(const PlanReport& report) {
  const Layout& layout = report.forecast.layout;
  std::vector<MachineNeed> needs(report.question.machines.size());
  for (std::size_t index = 0;
       const std::int64_t bytes : planning::needs_by_site(layout, report.forecast.workload)) {
    const planning::Site& site = layout.sites()[index++];
    std::int64_t& need = site.is_gpu ? needs[site.machine].gpu_bytes : needs[site.machine].bytes;
    need = std::max(need, bytes);
  }
  return needs;
}

std::string describe_machines(const PlanReport& report) {
  std::string text = planning::machines_of(report.forecast.layout.arrangement()).size() == 1
                         ? "It fits.\n"
                         : "It fits. On every machine, set FIRST to the address of machine 1, and "
                           "CLEAVE_CLUSTER_TOKEN to one secret.\n";
  for (std::size_t index = 0; const MachineNeed& need : needs_by_machine(report)) {
    const planning::Machine& machine = report.question.machines[index];
    const std::string& command = report.commands[index++];
    if (command.empty()) {
      text += fmt::format("  Machine {} is left out, as it would add no speed.\n", index);
      continue;
    }
    text += fmt::format("  Machine {} needs {} of its {}", index, format_byte_size(need.bytes),
                        format_byte_size(machine.cpu.memory_bytes));
    if (need.gpu_bytes > 0)
      text += fmt::format(", and {} of a GPU's {}", format_byte_size(need.gpu_bytes),
                          format_byte_size(machine.gpu.memory_bytes));
    text += fmt::format(":\n    {}\n", command);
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

OrderedJson ranks_json(const Layout& layout) {
  const auto device_of = [&](protocol::Role role) {
    return layout.options().is_on_gpu(role) ? "cuda" : "cpu";
  };
  const std::vector<int>& shares = layout.settings().shard_shares;
  return {{"data_parallel_size", layout.options().replicas},
          {"tensor_parallel_size", layout.shards()},
          {"tensor_parallel_shares", shares.empty() ? std::vector(layout.shards(), 1) : shares},
          {"ffn_ranks", layout.ffn_ranks()},
          {"device", device_of(protocol::Role::attention)},
          {"ffn_device", device_of(protocol::Role::ffn)}};
}

OrderedJson rate_json(const Speed& speed) {
  return {{"name", speed.name},
          {"tokens_per_second", speed.rate.tokens_per_second},
          {"bottleneck", name_of(speed.rate.bottleneck)}};
}

void add_favour(const PlanReport& report, OrderedJson& document) {
  document["favours"] = word_for(report.question.favour);
  OrderedJson& other = document["alternative"];
  const std::optional<planning::Estimate>& alternative = report.forecast.alternative;
  if (!alternative) return;
  other = ranks_json(alternative->layout);
  other["favours"] = word_for(report.question.other_favour());
  for (const Speed& speed : alternative->speeds) other["rates"].push_back(rate_json(speed));
}

void add_machines(const PlanReport& report, OrderedJson& document) {
  const planning::Forecast& forecast = report.forecast;
  document["fits"] = !forecast.shortage;
  document["gpu_figures_are_unmeasured"] = report.question.has_gpus();
  if (forecast.shortage) {
    document["missing_bytes"] = forecast.shortage->bytes;
    return;
  }
  add_favour(report, document);
  for (std::size_t index = 0; const MachineNeed& need : needs_by_machine(report)) {
    const planning::Machine& machine = report.question.machines[index];
    const std::string& command = report.commands[index++];
    OrderedJson entry = {{"memory_bytes", machine.cpu.memory_bytes},
                         {"needed_bytes", need.bytes},
                         {"commands", std::vector(command.empty() ? 0 : 1, command)}};
    if (machine.gpus > 0) {
      entry["gpus"] = {{"count", machine.gpus},
                       {"memory_bytes", machine.gpu.memory_bytes},
                       {"needed_bytes", need.gpu_bytes},
                       {"unmeasured", true}};
    }
    document["machines"].push_back(entry);
  }
}

}  // namespace

std::string as_text(const PlanReport& report) {
  const planning::Forecast& forecast = report.forecast;
  const Layout& layout = forecast.layout;
  std::vector<std::string> sections = {
      fmt::format("{}: {}\n", report.model_name, describe_ranks(layout)), describe_memory(report),
      describe_token(layout),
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
  OrderedJson document = {{"model", report.model_name}};
  document.update(ranks_json(layout));
  document.update(with_memory({{"context", report.forecast.workload.context},
                               {"concurrency", report.forecast.workload.sequences},
                               {"cache_bytes_per_token", cache_bytes_per_token(layout)},
                               {"cache_bytes_per_sequence", layout.state_bytes()},
                               {"drafter_weight_bytes", layout.model().drafter_bytes},
                               {"dispatch_bytes_per_token", traffic.dispatch},
                               {"combine_bytes_per_token", traffic.combine}},
                              sum_of(rows)));
  for (const RankRow& row : rows) {
    document["ranks"].push_back(with_memory({{"role", row.role}, {"index", row.index}}, row.memory));
    if (!report.question.machines.empty()) document["ranks"].back()["machine"] = row.site.machine;
  }
  for (const Speed& speed : report.forecast.speeds) {
    document["rates"].push_back(rate_json(speed));
    document["rates"].back()["gain_from_another_machine"] = speed.gain_from_another_machine;
  }
  document["another_machine_helps"] = report.forecast.another_machine_helps;
  if (!report.question.machines.empty()) add_machines(report, document);
  return document.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace cleave::cli
