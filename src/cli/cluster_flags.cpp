#include "cli/cluster_flags.hpp"

#include <array>
#include <set>

#include <nlohmann/json.hpp>

namespace cleave::cli {
namespace {

void add_model_options(CLI::App& app, Arguments& arguments) {
  protocol::Settings& settings = arguments.cluster.settings;
  app.option_defaults()->group("Model");
  app.add_option("MODEL", arguments.model, "A folder or a Hugging Face name; by default, a small chat model");
  app.add_option("--revision", arguments.revision, "A branch, tag or commit on the hub")
      ->capture_default_str();
  add_choice(app, "--dtype", {"auto", "bfloat16", "float16", "float32"},
             "The type of the KV cache and of rows between ranks; auto is bfloat16",
             [&](const std::string& name) {
               settings.numerics.dtype = dtype_named(name).value_or(DType::bfloat16);
             });
  add_choice(app, "--quantization", {"int8", "mxfp4", "ascend"},
             "Quantise the weights as they load; ascend leaves them as stored", [&](const std::string& name) {
               using enum layers::Quantization;
               settings.numerics.quantization = name == "int8" ? int8 : name == "mxfp4" ? mxfp4 : none;
             });
  add_choice(app, "--load-format", {"auto", "dummy"}, "dummy makes random weights from config.json alone",
             [&](const std::string& name) { settings.model.dummy_weights = name == "dummy"; });
  add_parsed(app, "--hf-overrides", "JSON", "Values to merge into config.json", [&](const std::string& text) {
    if (!parse_json(text, "the value").is_object()) throw Error("the value must be a JSON object");
    settings.model.overrides = text;
  });
}

void add_rank_options(CLI::App& app, planning::ClusterOptions& cluster) {
  constexpr double kLongestWaitSeconds = 1e9;
  app.option_defaults()->group("Ranks");
  app.add_option("--data-parallel-size", cluster.replicas, "Attention replicas, each with its own requests")
      ->check(between(1, protocol::kMaxRanksPerRole))
      ->capture_default_str();
  app.add_option("--tensor-parallel-size", cluster.settings.tensor_parallel_size,
                 "Attention ranks in each replica, which share out its heads")
      ->check(between(1, protocol::kMaxRanksPerRole))
      ->capture_default_str();
  app.add_option(
         "--ffn-ranks", cluster.settings.ffn_ranks,
         "Processes that hold the experts; 0 leaves them with attention, as a lone GPU does by default")
      ->check(between(0, protocol::kMaxRanksPerRole))
      ->capture_default_str();
  app.add_option("--expert-replicas", cluster.settings.expert_replicas,
                 "FFN ranks that hold each expert, so that the others can take over from one that is lost")
      ->check(between(1, protocol::kMaxRanksPerRole))
      ->capture_default_str();
  add_choice(app, "--shared-experts", {"attention", "ffn"},
             "The side that runs shared experts; by default, attention",
             [&](const std::string& side) { cluster.settings.shared_experts_on_ffn = side == "ffn"; });
  add_size(app, "--expert-memory", cluster.expert_memory_bytes,
           "The most memory for the experts of each FFN rank on this machine");
  // Options take effect in this order, so the two after this one win over it.
  app.add_option_function<int>(
         "--threads", [&](int threads) { cluster.attention_threads = cluster.ffn_threads = threads; },
         "Threads in each rank; by default, the usable cores")
      ->check(between(1, kMaxThreads));
  app.add_option("--attention-threads", cluster.attention_threads, "Threads in each attention rank")
      ->check(between(1, kMaxThreads));
  app.add_option("--ffn-threads", cluster.ffn_threads, "Threads in each FFN rank")
      ->check(between(1, kMaxThreads));

  app.add_option("--startup-timeout", cluster.startup_timeout_seconds,
                 "Seconds that the ranks may take to load")
      ->check(between(0.01, kLongestWaitSeconds))
      ->capture_default_str();
  app.add_option("--rank-timeout", cluster.rank_timeout_seconds,
                 "Seconds of silence after which a rank counts as lost")
      ->check(between(0.01, kLongestWaitSeconds))
      ->capture_default_str();
  app.add_option("--recovery-timeout", cluster.recovery_timeout_seconds,
                 "Seconds that requests wait for a missing rank, apart from the time that it takes to load")
      ->check(between(0, kLongestWaitSeconds))
      ->capture_default_str();
  app.add_option("--max-restarts", cluster.max_restarts,
                 "How often in a row a rank is started again without serving in between")
      ->check(between(0, 1'000'000))
      ->capture_default_str();
  app.add_option("--trace", cluster.trace_file, "Write a timeline of all ranks, for ui.perfetto.dev")
      ->type_name("FILE");
}

void add_device_options(CLI::App& app, planning::ClusterOptions& cluster) {
  const auto kind_named = [](const std::string& name) {
    return name == "cuda" ? planning::DeviceKind::cuda : planning::DeviceKind::cpu;
  };
  app.option_defaults()->group("Devices");
  add_choice(app, "--device", {"cpu", "cuda"}, "What the ranks compute on; by default, cpu",
             [=, &cluster](const std::string& name) { cluster.device = kind_named(name); });
  add_choice(app, "--ffn-device", {"cpu", "cuda"}, "What the FFN ranks compute on; by default, the --device",
             [=, &cluster](const std::string& name) { cluster.ffn_device = kind_named(name); });
  add_parsed(
      app, "--gpu-expert-memory", "SIZE",
      "Of each attention rank's GPU, for copies of the CPUs' most used experts; 0 is none; by default, what "
      "the KV cache leaves",
      [&](const std::string& text) { cluster.gpu_expert_bytes = text == "0" ? 0 : parse_byte_size(text); });
  app.add_flag("--enforce-eager", cluster.settings.enforce_eager, "Never replay kernels as CUDA graphs");
}

void add_role_options(CLI::App& app, planning::ClusterOptions& cluster) {
  app.option_defaults()->group("Machines");
  add_choice(app, "--role", {"all", "attention", "ffn"},
             "The ranks to start on this machine; by default, all", [&](const std::string& name) {
               cluster.role = name == "all"   ? planning::HostRole::all
                              : name == "ffn" ? planning::HostRole::ffn
                                              : planning::HostRole::attention;
             });
  app.add_option("--local-ranks", cluster.local_ranks,
                 "How many ranks of that role to start here; by default, all that are missing")
      ->check(between(0, 65536));
  app.add_flag("--headless", cluster.headless, "Add attention replicas to a front end elsewhere");
  app.add_option("--afd-host", cluster.afd_host, "The front end's address, at which the other machines join")
      ->capture_default_str();
  app.add_option("--afd-port", cluster.afd_port, "The port at which they join; by default, 1239")
      ->check(between(0, 65535));
}

void add_exchange_options(CLI::App& app, planning::ClusterOptions& cluster) {
  protocol::Settings& settings = cluster.settings;
  app.option_defaults()->group("Exchange");
  const std::vector<std::string> transports = {"auto", "shm", "tls", "ucx",
                                               "nvshmem"};  // as in TransportChoice
  add_choice(app, "--transport", transports,
             "What carries the rows; auto is shared memory within a machine, and TLS between machines",
             [&cluster, transports](const std::string& name) {
               cluster.transport = static_cast<planning::TransportChoice>(
                   std::ranges::find(transports, name) - transports.begin());
             });
  app.add_option("--stages", settings.ubatches,
                 "Micro-batches in a step; by default, whatever should be fastest")
      ->check(between(1, kMaxTokens));
  add_choice(app, "--stage-split", {"token", "request"}, "Where a step may be cut; by default, at any token",
             [&](const std::string& name) {
               settings.ubatch_split =
                   name == "token" ? scheduler::MicroBatchSplit::token : scheduler::MicroBatchSplit::request;
             });
  add_choice(app, "--wire-quant", {"none", "int8"}, "Quantise each token's row on its way to the experts",
             [&](const std::string& name) { settings.numerics.int8_wire = name == "int8"; });
  add_size(app, "--window-size", cluster.window_bytes,
           "The most memory shared by a pair of ranks; by default, 1GiB");
}

void add_batch_options(CLI::App& app, planning::ClusterOptions& cluster) {
  protocol::Settings& settings = cluster.settings;
  app.option_defaults()->group("Batching");
  app.add_option("--max-model-len", settings.max_model_len,
                 "Tokens in a prompt and its reply; by default, all that the model and the cache allow")
      ->check(between(1, kMaxTokens));
  app.add_option("--max-num-seqs", settings.batch.sequences, "Requests that run at once")
      ->check(between(1, kMaxTokens))
      ->capture_default_str();
  app.add_option("--max-num-batched-tokens", settings.batch.tokens,
                 "Tokens in one step; the default is lowered if memory is short")
      ->check(between(1, kMaxTokens))
      ->each([&](const std::string& /*text*/) { cluster.is_step_given = true; })
      ->capture_default_str();
  add_size(app, "--kv-cache-memory", settings.kv_cache_bytes,
           "The most memory for each attention rank's KV cache; by default, a share of what the weights "
           "leave free");
  app.add_flag("--enable-prefix-caching,!--no-enable-prefix-caching", settings.prefix_caching,
               "Reuse what earlier requests computed for the same first tokens; on by default");
}

}  // namespace

void add_cluster_options(CLI::App& app, Arguments& arguments) {
  add_model_options(app, arguments);
  add_rank_options(app, arguments.cluster);
  add_device_options(app, arguments.cluster);
  add_role_options(app, arguments.cluster);
  add_exchange_options(app, arguments.cluster);
  add_batch_options(app, arguments.cluster);
}

bool asks_for_ffn_ranks(const CLI::App& app) {
  constexpr std::array kFlags = {"--ffn-ranks",       "--ffn-device",    "--ffn-threads",
                                 "--expert-replicas", "--expert-memory", "--shared-experts",
                                 "--transport",       "--window-size",   "--additional-config"};
  return std::ranges::any_of(kFlags, [&](const char* name) {
    const CLI::Option* option = app.get_option_no_throw(name);
    return option != nullptr && option->count() > 0;
  });
}

std::vector<std::pair<std::string, std::string>> serve_flags_of(const CLI::App& app) {
  const std::set<std::string> groups = {"Model", "Ranks", "Exchange", "Batching"};
  std::vector<std::pair<std::string, std::string>> flags;
  for (const CLI::Option* option : app.get_options()) {
    if (option->count() > 0 && option->nonpositional() && groups.contains(option->get_group()))
      flags.emplace_back(option->get_name(), option->results().back());
  }
  return flags;
}

}  // namespace cleave::cli
