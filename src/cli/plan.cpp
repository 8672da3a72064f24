#include <algorithm>

#include <fmt/format.h>

#include "checkpoint/hub/locate.hpp"
#include "checkpoint/quantization_config.hpp"
#include "cli/commands.hpp"
#include "cli/plan_commands.hpp"
#include "cli/plan_report.hpp"
#include "cli/preflight.hpp"
#include "cpu/cpu_device.hpp"

namespace cleave::cli {
namespace {

void check_plan_flags(const planning::ClusterOptions& options, const planning::Question& question) {
  if (options.uses_gpus() && !question.has_gpus()) {
    throw Error(
        "plan knows only CPUs unless a machine has a GPU; describe one, as in --machines 256G:gpu=24G");
  }
  planning::check_resident_experts(options);
  check_layout_flags({.settings = options.settings});
}

void leave_out_drafter(SpeculationOptions& options, std::vector<std::pair<std::string, std::string>>& flags) {
  options.method = DrafterKind::ngram;
  const std::string length =
      options.fixed_tokens > 0 ? fmt::format(R"(,"num_speculative_tokens":{})", options.fixed_tokens) : "";
  std::erase_if(flags, [](const auto& flag) { return flag.first == "--speculative-config"; });
  flags.emplace_back("--speculative-config", R"({"method":"ngram")" + length + "}");
}

}  // namespace

std::string locate_config(Arguments& arguments) {
  const hub::ModelLocation location =
      hub::locate_model(arguments.model.value_or(""),
                        {.revision = arguments.cluster.revision, .need_weights = false, .only_config = true});
  checkpoint::check_quantization_files(location.path);
  protocol::Settings& settings = arguments.cluster.settings;
  settings.model.path = location.path;
  if (has_unlisted_int8(location.path)) {
    settings.numerics.quantization = layers::Quantization::int8;
    // `serve` would not quantise them again.
    std::erase_if(arguments.serve_flags, [](const auto& flag) { return flag.first == "--quantization"; });
  }
  return location.name;
}

void print_plan(Arguments arguments) {
  const planning::Question& question = arguments.plan;
  check_plan_flags(arguments.cluster, question);
  const std::string name = locate_config(arguments);
  protocol::Settings& settings = arguments.cluster.settings;
  const checkpoint::Config config = settings.model.read_config();
  const std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), 1);

  PlanReport report{name, question, planning::make_forecast(config, arguments.cluster, question, *device)};
  planning::Forecast& forecast = report.forecast;
  if (forecast.shortage && forecast.layout.shape().drafter && !settings.speculation.method) {
    report.left_out_drafter_bytes = forecast.layout.model().drafter_bytes;
    leave_out_drafter(settings.speculation, arguments.serve_flags);
    forecast = planning::make_forecast(config, arguments.cluster, question, *device);
  }
  if (const auto machines = static_cast<int>(question.machines.size()); machines > 0 && !forecast.shortage)
    report.commands = serve_commands(forecast, machines, name, arguments.serve_flags);
  fmt::print("{}", arguments.as_json ? as_json(report) : as_text(report));
}

}  // namespace cleave::cli
