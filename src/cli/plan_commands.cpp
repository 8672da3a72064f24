#include "cli/plan_commands.hpp"

#include <algorithm>
#include <cctype>
#include <limits>
#include <set>

#include <fmt/format.h>

namespace cleave::cli {
namespace {

using planning::Layout;
using protocol::Role;

std::string quoted_for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./:=,").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

/// Rounds down.
std::string size_flag(std::string_view name, std::int64_t bytes) {
  return bytes < kGiB ? fmt::format(" {} {}", name, bytes) : fmt::format(" {} {}M", name, bytes / kMiB);
}

/// The default cache takes half of what attention leaves, and ignores an FFN rank that joins later. On a GPU,
/// it shares the memory with resident experts.
std::string cache_flag(const planning::Fit& fit) {
  const Layout& layout = fit.layout;
  if (layout.settings().kv_cache_bytes > 0 || layout.options().is_on_gpu(Role::attention)) return "";
  const std::vector<std::int64_t> needs = planning::needs_by_site(layout, fit.workload);
  const std::vector<int>& machines = layout.arrangement().attention_machines;
  std::int64_t spare = std::numeric_limits<std::int64_t>::max();
  for (const int machine : machines) {
    const std::int64_t left = planning::usable_bytes(layout.sites()[machine]) - needs[machine];
    spare = std::clamp<std::int64_t>(left / std::ranges::count(machines, machine), 0, spare);
  }
  return size_flag("--kv-cache-memory",
                   planning::attention_memory(layout, fit.workload, 0).cache + kMiB + spare / 2);
}

/// What the front end says of the whole cluster.
std::string layout_flags(const Layout& layout) {
  const planning::ClusterOptions& options = layout.options();
  const std::vector<int>& shares = options.settings.shard_shares;
  std::string flags;
  if (options.replicas > 1) flags += fmt::format(" --data-parallel-size {}", options.replicas);
  if (layout.shards() > 1) flags += fmt::format(" --tensor-parallel-size {}", layout.shards());
  if (!shares.empty()) flags += fmt::format(" --tensor-parallel-shares {}", fmt::join(shares, ","));
  if (layout.ffn_ranks() != 1 || options.uses_gpus())
    flags += fmt::format(" --ffn-ranks {}", layout.ffn_ranks());
  if (options.is_on_gpu(Role::attention)) flags += " --device cuda";
  if (options.is_on_gpu(Role::attention) != options.is_on_gpu(Role::ffn))
    flags += options.is_on_gpu(Role::ffn) ? " --ffn-device cuda" : " --ffn-device cpu";
  if (options.gpu_expert_bytes) flags += size_flag("--gpu-expert-memory", *options.gpu_expert_bytes);
  if (options.settings.enforce_eager) flags += " --enforce-eager";
  return flags;
}

/// Which ranks start on a machine of a cluster.
std::string role_flags(const Layout& layout, int machine) {
  const auto& [options, attention_machines, ffn_machines] = layout.arrangement();
  const auto attention = std::ranges::equal_range(attention_machines, machine);
  const auto ffn_ranks = std::ranges::count(ffn_machines, machine);
  if (machine > 0 && attention.empty()) return fmt::format(" --role ffn --local-ranks {}", ffn_ranks);
  std::string flags =
      fmt::format(" {} --local-ranks {}", machine == 0 ? "--role attention" : "--headless", attention.size());
  if (machine > 0 && std::ssize(attention) < layout.shards())
    flags += fmt::format(" --tensor-parallel-rank {}",
                         (attention.begin() - attention_machines.begin()) % layout.shards());
  return ffn_ranks > 0 ? flags + fmt::format(" --local-ffn-ranks {}", ffn_ranks) : flags;
}

std::string expert_flag(const Layout& layout, int machine) {
  const std::vector<int>& machines = layout.arrangement().ffn_machines;
  const auto rank = static_cast<int>(std::ranges::find(machines, machine) - machines.begin());
  const std::int64_t limit = rank < layout.ffn_ranks() ? layout.expert_limit(rank) : 0;
  return limit > 0 ? size_flag("--expert-memory", limit) : "";
}

}  // namespace

std::vector<std::string> serve_commands(const planning::Fit& fit, int machines, const std::string& model,
                                        const std::vector<std::pair<std::string, std::string>>& flags) {
  const Layout& layout = fit.layout;
  const std::set<std::string> of_layout = {"--data-parallel-size", "--tensor-parallel-size",
                                           "--tensor-parallel-shares"};
  std::string front_end = "cleave serve " + quoted_for_shell(model);
  for (const auto& [name, value] : flags) {
    if (!of_layout.contains(name)) front_end += fmt::format(" {}={}", name, quoted_for_shell(value));
  }
  front_end += layout_flags(layout) + cache_flag(fit);

  std::vector<std::string> commands(machines);
  const std::set<int> used = planning::machines_of(layout.arrangement());
  for (const int machine : used) {
    std::string& command = commands[machine] = machine == 0 ? front_end : "cleave serve --persistent";
    if (used.size() > 1) command += " --afd-host $FIRST" + role_flags(layout, machine);
    command += expert_flag(layout, machine);
  }
  return commands;
}

}  // namespace cleave::cli
