#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/host.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "bench/machine_bench.hpp"
#include "cli/commands.hpp"
#include "cpu/instruction_sets.hpp"

namespace cleave::cli {
namespace {

/// Of the JSON that these commands print.
constexpr int kFiguresVersion = 1;

/// A layer at the widths of Qwen3-30B-A3B.
constexpr const char* kUsualConfig = R"({
  "model_type": "qwen3_moe", "dtype": "bfloat16", "vocab_size": 256, "hidden_size": 2048, "num_hidden_layers": 1,
  "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
  "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768})";

checkpoint::Config config_to_time(Arguments& arguments) {
  protocol::Settings& settings = arguments.cluster.settings;
  if (arguments.model) {
    locate_config(arguments);
    return settings.model.read_config();
  }
  layers::Quantization& quantization = settings.numerics.quantization;
  if (quantization == layers::Quantization::none) quantization = layers::Quantization::int8;
  return {Json::parse(kUsualConfig), "the usual config"};
}

}  // namespace

void bench_machine(Arguments arguments) {
  const checkpoint::Config config = config_to_time(arguments);
  const int asked_threads = arguments.cluster.attention_threads;
  const int threads = asked_threads > 0 ? asked_threads : usable_cores();
  const std::string_view isa = cpu::choose_instruction_set().name;
  log::info("timing the {} kernels on {}, for plan's --machines", isa, counted(threads, "thread"));
  const planning::Processor cpu = bench::measure_processor(config, arguments.cluster.settings, threads);
  const std::string machine = planning::spell_machine(cpu);
  const OrderedJson report = {{"version", kFiguresVersion},
                              {"machine", machine},
                              {"isa", isa},
                              {"threads", threads},
                              {"memory_bytes", cpu.memory_bytes},
                              {"bytes_per_second", cpu.attention.bytes_per_second},
                              {"tflops", cpu.attention.teraflops},
                              {"expert_bytes_per_second", cpu.experts.bytes_per_second},
                              {"expert_tflops", cpu.experts.teraflops}};
  fmt::print("{}\n", arguments.as_json ? report.dump(2) : machine);
}

void bench_link(const Arguments& arguments) {
  if (!arguments.link_bench.own_host && !arguments.link_bench.peer_endpoint)
    throw Error("give --listen with this machine's address, or --connect on the other machine");
  const planning::Network network = bench::measure_network(arguments.link_bench);
  const std::string flags = fmt::format(
      "--link-bandwidth {:.3f}Gbit --link-latency {:.0f} --link-overhead {:.0f}",
      network.bytes_per_second * 8 / 1e9, network.round_trip_microseconds, network.send_microseconds);
  const OrderedJson report = {{"version", kFiguresVersion},
                              {"flags", flags},
                              {"bytes_per_second", network.bytes_per_second},
                              {"round_trip_us", network.round_trip_microseconds},
                              {"overhead_us", network.send_microseconds}};
  fmt::print("{}\n", arguments.as_json ? report.dump(2) : flags);
}

}  // namespace cleave::cli
