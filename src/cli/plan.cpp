#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include "checkpoint/hub/locate.hpp"
#include "checkpoint/quantization_config.hpp"
#include "cli/commands.hpp"
#include "cli/plan_report.hpp"
#include "cli/preflight.hpp"
#include "cpu/cpu_device.hpp"

namespace cleave::cli {
namespace {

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

/// The default cache takes half of what attention leaves, and ignores an FFN rank on the same machine.
std::string cache_flag(const planning::Forecast& forecast, const planning::Workload& workload) {
  const planning::Layout& layout = forecast.layout;
  if (layout.settings().kv_cache_bytes > 0) return "";
  const planning::MachineUse& first = forecast.machines.front();
  const std::int64_t spare = std::max<std::int64_t>(first.usable_bytes - first.needed_bytes, 0);
  return size_flag("--kv-cache-memory", planning::attention_memory(layout, workload, 0).cache + kMiB +
                                            spare / 2 / layout.attention_ranks());
}

/// For each machine, the `cleave serve` commands that start the planned layout.
std::vector<std::vector<std::string>> suggest_commands(const Arguments& arguments, const std::string& model,
                                                       const planning::Forecast& forecast,
                                                       const planning::Workload& workload) {
  if (forecast.machines.empty() || forecast.shortage) return {};
  const std::string bare = "cleave serve " + quoted_for_shell(model);
  std::string serve = bare;  // only the front end needs the flags
  for (const auto& [name, value] : arguments.serve_flags)
    serve += fmt::format(" {}={}", name, quoted_for_shell(value));
  if (forecast.machines.size() == 1) return {{serve + cache_flag(forecast, workload)}};

  std::vector<std::vector<std::string>> commands;
  for (const planning::MachineUse& machine : forecast.machines) {
    const std::int64_t limit = machine.expert_limit_bytes;
    commands.push_back({bare + " --role ffn --local-ranks 1 --afd-host $FIRST" +
                        (limit > 0 ? size_flag("--expert-memory", limit) : "")});
  }
  commands.front().insert(commands.front().begin(),
                          fmt::format("{} --role attention --ffn-ranks {} --afd-host $FIRST{}", serve,
                                      commands.size(), cache_flag(forecast, workload)));
  return commands;
}

/// Lowers the workload to what the model and the batching flags allow.
planning::Workload fit_workload(planning::Workload workload, const protocol::Settings& settings,
                                const models::ModelShape& shape) {
  const int longest = settings.max_model_len > 0 ? settings.max_model_len : shape.max_positions;
  return {std::min(workload.context, longest),
          std::min({workload.sequences, settings.batch.sequences, settings.batch.tokens})};
}

void leave_out_drafter(SpeculationOptions& options, std::vector<std::pair<std::string, std::string>>& flags) {
  options.method = DrafterKind::ngram;
  const std::string length =
      options.fixed_tokens > 0 ? fmt::format(R"(,"num_speculative_tokens":{})", options.fixed_tokens) : "";
  std::erase_if(flags, [](const auto& flag) { return flag.first == "--speculative-config"; });
  flags.emplace_back("--speculative-config", R"({"method":"ngram")" + length + "}");
}

}  // namespace

void print_plan(Arguments arguments) {
  if (arguments.cluster.uses_gpus())
    throw Error(
        "plan knows only CPUs; leave out --device and --ffn-device, and it still gives each rank's memory");
  planning::check_resident_experts(arguments.cluster);
  const hub::ModelLocation location =
      hub::locate_model(arguments.model.value_or(""),
                        {.revision = arguments.cluster.revision, .need_weights = false, .only_config = true});
  checkpoint::check_quantization_files(location.path);
  protocol::Settings& settings = arguments.cluster.settings;
  settings.model.path = location.path;
  if (const auto& machines = arguments.plan.machines; !machines.empty())
    settings.ffn_ranks = static_cast<int>(machines.size());
  if (has_unlisted_int8(location.path)) {
    settings.numerics.quantization = layers::Quantization::int8;
    // `serve` would not quantise them again.
    std::erase_if(arguments.serve_flags, [](const auto& flag) { return flag.first == "--quantization"; });
  }

  const checkpoint::Config config = settings.model.read_config();
  const std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), 1);
  planning::ModelSizes model = planning::measure_model(config, arguments.cluster, *device);
  planning::Question question = arguments.plan;
  question.workload = fit_workload(question.workload, settings, model.shape);
  planning::Forecast forecast = planning::make_forecast(model, arguments.cluster, question);
  std::int64_t left_out_bytes = 0;
  if (forecast.shortage && model.shape.drafter && !settings.speculation.method) {
    left_out_bytes = model.drafter_bytes;
    leave_out_drafter(settings.speculation, arguments.serve_flags);
    model = planning::measure_model(config, arguments.cluster, *device);
    forecast = planning::make_forecast(model, arguments.cluster, question);
  }

  const PlanReport report{location.name, question, forecast,
                          suggest_commands(arguments, location.name, forecast, question.workload),
                          left_out_bytes};
  fmt::print("{}", arguments.as_json ? as_json(report) : as_text(report));
}

}  // namespace cleave::cli
