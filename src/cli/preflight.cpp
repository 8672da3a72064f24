#include "cli/preflight.hpp"

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/model_files.hpp"
#include "checkpoint/indexed_checkpoint.hpp"
#include "checkpoint/quantization_config.hpp"
#include "models/registry.hpp"
#include "server/core/served_model.hpp"
#include "transport/tcp.hpp"

namespace cleave::cli {
namespace {

void check_api_port(const server::ServerOptions& server) {
  try {
    transport::tcp::listen(transport::tcp::resolve(server.host, server.port));
  } catch (const Error& error) {
    throw Error("{}; choose another --port or --host", error.what());
  }
}

void check_plan_from_config(planning::ClusterOptions options, const checkpoint::Config& config,
                            const std::filesystem::path& path) {
  protocol::Settings& settings = options.settings;
  settings.model.path = path;
  settings.model.dummy_weights = true;  // of the types that the config implies
  if (has_unlisted_int8(path)) {
    if (settings.numerics.quantization != layers::Quantization::none)
      throw Error("the checkpoint is quantised already, to int8; leave out --quantization");
    settings.numerics.quantization = layers::Quantization::int8;
  }
  planning::plan_cluster(options, config, available_memory_bytes());
}

/// Throws if the checkpoint's index lists a tensor that the model would not read.
void check_index(const checkpoint::Config& config, const std::filesystem::path& path) {
  for (const hub::WeightLayout& layout : hub::kWeightLayouts) {
    if (!is_listed(path / layout.shard_index)) continue;
    const std::unique_ptr<const models::Architecture> architecture = models::read_architecture(config);
    models::measure_weights(*architecture,
                            *checkpoint::make_indexed_checkpoint(path / layout.shard_index, config), {},
                            placement::Placement(architecture->shape().layers, {}));
    return;
  }
}

/// A model that cannot chat is of no use to `chat` and `generate`, but can serve text completions.
void check_text_files(const Arguments& arguments, const checkpoint::Config& config,
                      const std::filesystem::path& path) {
  const core::ServedModel model =
      core::load_served_model(arguments.model.value_or("the model"), path, config.json(),
                              arguments.chat_template_file, /*tokenizer_required=*/true);
  if (arguments.command != Command::serve) return check_reply_options(model, arguments.reply);
  if (!model.chat_encoder) {
    log::warning(
        "{} has no chat template, so it will serve only text completions; for chat, give it one "
        "with --chat-template FILE",
        model.name);
  }
}

void check_front_end_flags(const planning::ClusterOptions& options) {
  const protocol::Settings& settings = options.settings;
  if (!settings.shard_shares.empty() && std::ssize(settings.shard_shares) != settings.tensor_parallel_size) {
    throw Error(
        "--tensor-parallel-shares has {} shares, but --tensor-parallel-size is {}; give one for each rank",
        settings.shard_shares.size(), settings.tensor_parallel_size);
  }
  if (options.first_shard.value_or(0) != 0)
    throw Error("--tensor-parallel-rank is for --headless, as the front end's own ranks begin at 0");
  if (options.local_ffn_ranks > 0 && options.role == planning::HostRole::all)
    throw Error(
        "--local-ffn-ranks needs --role attention or --headless; without them every FFN rank starts here");
  if (options.local_ffn_ranks > settings.ffn_ranks)
    throw Error("--local-ffn-ranks is {}, but --ffn-ranks is only {}", options.local_ffn_ranks,
                settings.ffn_ranks);
  if (options.is_persistent && !options.listens())
    throw Error("--persistent is for a host that joins a front end, with --role ffn or --headless");
  if (options.is_persistent) log::info("--persistent has no effect on the front end");
}

}  // namespace

void check_layout_flags(const planning::ClusterOptions& options) {
  if (!options.joins()) return check_front_end_flags(options);
  if (options.role == planning::HostRole::ffn && options.local_ffn_ranks > 0)
    log::info("--local-ffn-ranks has no effect with --role ffn, whose ranks --local-ranks counts");
  if (options.first_shard && (options.role == planning::HostRole::ffn || options.local_ranks == 0))
    throw Error("--tensor-parallel-rank places attention ranks, and this command starts none");
}

bool has_unlisted_int8(const std::filesystem::path& path) {
  return is_listed(path / "quant_model_description.json");
}

void check_before_download(const Arguments& arguments, const planning::ClusterOptions& options,
                           const std::filesystem::path& path) {
  if (arguments.command == Command::serve) check_api_port(arguments.server);
  checkpoint::check_quantization_files(path);
  const checkpoint::Config config = checkpoint::Config::read(path, options.settings.model.overrides);
  check_plan_from_config(options, config, path);
  check_index(config, path);
  if (arguments.command != Command::bench_model) check_text_files(arguments, config, path);
}

}  // namespace cleave::cli
