#include "planning/forecast.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace cleave::planning {
namespace {

using Model = std::shared_ptr<const ModelSizes>;

Estimate with_speeds(Fit fit, const Network& network) {
  Estimate estimate{std::move(fit)};
  if (estimate.shortage) return estimate;
  const auto add = [&](std::string name, const Step& step) {
    estimate.speeds.push_back({std::move(name), estimate_rate(estimate.layout, network, step)});
  };
  const ClusterOptions& options = estimate.layout.options();
  const auto [context, sequences] = estimate.workload;
  add("prefill", {options.replicas, 1, std::min(context, options.settings.batch.tokens), context / 2});
  add("decode 1", decode_step(estimate, Favour::one_stream));
  if (const int streams = options.replicas * sequences; streams > 1)
    add(fmt::format("decode {}", streams), decode_step(estimate, Favour::many_streams));
  return estimate;
}

void compare_with_larger(const Estimate& larger, Forecast& forecast) {
  for (std::size_t index = 0; index < std::min(forecast.speeds.size(), larger.speeds.size()); ++index) {
    Speed& speed = forecast.speeds[index];
    speed.gain_from_another_machine =
        larger.speeds[index].rate.tokens_per_second / speed.rate.tokens_per_second - 1;
  }
  forecast.another_machine_helps =
      forecast.shortage ? !forecast.shortage->site || !larger.shortage || !larger.shortage->site
                        : std::ranges::any_of(forecast.speeds, &Speed::is_worth_a_machine);
}

/// The flags' layout with so many FFN ranks, and a machine for each rank.
Estimate estimate_apart(const Model& model, int ffn_ranks, const Question& question) {
  Arrangement arrangement{model->options, std::vector<int>(model->options.attention_ranks()),
                          std::vector<int>(ffn_ranks)};
  arrangement.options.settings.ffn_ranks = ffn_ranks;
  int machines = 0;
  for (int& machine : arrangement.attention_machines) machine = machines++;
  for (int& machine : arrangement.ffn_machines) machine = machines++;
  const Machine usual{{0, question.usual_cpu, question.usual_cpu}};
  return with_speeds({{model, arrangement, std::vector(machines, usual)}, workload_for(*model, question, 1)},
                     question.network);
}

/// On CPUs, and if there are GPUs, with attention or everything on those.
std::vector<Model> measure_on_each_device(const checkpoint::Config& config, ClusterOptions options,
                                          const Question& question, const Device& device) {
  options.settings.ffn_ranks = options.settings.expert_copies;
  std::vector models = {measure_model(config, options, device)};
  if (question.fixes_devices || !question.has_gpus()) return models;
  options.device = DeviceKind::cuda;
  for (const DeviceKind experts : {DeviceKind::cpu, DeviceKind::cuda}) {
    options.ffn_device = experts;
    try {
      models.push_back(measure_model(config, options, device));
    } catch (const Error& error) {
      log::info("some layouts with GPUs are left out: {}", error.what());
    }
  }
  return models;
}

}  // namespace

Forecast make_forecast(const checkpoint::Config& config, const ClusterOptions& options,
                       const Question& question, const Device& device) {
  if (question.machines.empty()) {
    const Model model = measure_model(config, options, device);
    Forecast forecast{estimate_apart(model, options.settings.ffn_ranks, question)};
    compare_with_larger(estimate_apart(model, options.settings.ffn_ranks + 1, question), forecast);
    return forecast;
  }

  const std::vector<Model> models = measure_on_each_device(config, options, question, device);
  const auto best_for = [&](const Question& each) {
    return with_speeds(search_layouts(models, each), each.network);
  };
  // The search only estimates the shards' weights.
  const Fit found = search_layouts(models, question);
  const Model exact = measure_model(config, found.layout.options(), device);
  Forecast forecast{with_speeds(
      fit_experts(exact, found.layout.arrangement(), question.machines, found.workload), question.network)};

  Question larger = question;
  larger.machines.push_back(std::ranges::max(
      question.machines, {}, [](const Machine& machine) { return machine.cpu.memory_bytes; }));
  compare_with_larger(best_for(larger), forecast);
  if (forecast.shortage) return forecast;

  Question other = question;
  other.favour = question.other_favour();
  Estimate alternative = best_for(other);
  const auto rate_of = [&](const Estimate& each) { return each.decode(other.favour).rate.tokens_per_second; };
  if (!alternative.shortage && rate_of(alternative) > 1.01 * rate_of(forecast))
    forecast.alternative = std::move(alternative);
  return forecast;
}

}  // namespace cleave::planning
