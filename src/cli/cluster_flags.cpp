#include <array>
#include <set>

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/strings.hpp"
#include "cli/compat/speculative_config.hpp"
#include "cli/flag_groups.hpp"

namespace cleave::cli {
namespace {

void add_model_flags(CLI::App& app, Arguments& arguments) {
  using layers::Quantization;
  protocol::Settings& settings = arguments.cluster.settings;
  app.option_defaults()->group("Model");
  app.add_option("MODEL", arguments.model, "A folder, a GGUF file, or a Hugging Face NAME[:TAG].")
      ->default_str("a small chat model, or for a host that joins, the front end's");
  app.add_option("--revision", arguments.cluster.revision, "A branch, tag or commit on the hub.")
      ->capture_default_str();
  add_choice(app, "--dtype", settings.numerics.dtype,
             {{"auto", DType::bfloat16},
              {"bfloat16", DType::bfloat16},
              {"float16", DType::float16},
              {"float32", DType::float32}},
             "The type of the KV cache and of activations between ranks. `auto` is bfloat16.");
  add_choice(app, "--quantization", settings.numerics.quantization,
             {{"int8", Quantization::int8}, {"mxfp4", Quantization::mxfp4}, {"ascend", Quantization::none}},
             "Quantises floating-point weights as they load. `ascend` leaves them as stored.")
      ->default_str("as stored");
  add_choice(app, "--load-format", settings.model.dummy_weights, {{"auto", false}, {"dummy", true}},
             "`dummy` makes seeded random weights from `config.json` alone.");
  add_parsed(app, "--hf-overrides", "JSON", "An object to merge into `config.json`.",
             [&](const std::string& text) {
               if (!parse_json(text, "the value").is_object()) throw Error("the value must be a JSON object");
               settings.model.overrides = text;
             });
}

std::int64_t parse_size_or_zero(const std::string& text) { return text == "0" ? 0 : parse_byte_size(text); }

std::filesystem::path absolute_folder(const std::string& path) {
  if (path.empty()) throw Error("the folder's name is empty");
  return std::filesystem::absolute(path);
}

std::vector<int> parse_shares(const std::string& text) {
  constexpr int kMaxShare = 65536;
  std::vector<int> shares;
  for (const std::string& word : CLI::detail::split(text, ',')) {
    shares.push_back(parse_number<int>(word).value_or(0));
    if (shares.back() < 1 || shares.back() > kMaxShare)
      throw Error("'{}' is not a whole number from 1 to {}", word, kMaxShare);
  }
  return shares;
}

void add_rank_flags(CLI::App& app, planning::ClusterOptions& cluster) {
  constexpr double kMaxSeconds = 1e9;
  protocol::Settings& settings = cluster.settings;
  app.option_defaults()->group("Ranks");
  add_number(app, "--data-parallel-size", cluster.replicas, 1, protocol::kMaxRanksPerRole,
             "Replicas on all machines together. Each has its own requests and KV cache.");
  add_number(app, "--tensor-parallel-size", settings.tensor_parallel_size, 1, protocol::kMaxRanksPerRole,
             "Attention ranks in each replica, which divide its weights among them.");
  add_parsed(app, "--tensor-parallel-shares", "N,...",
             "The share of those weights that each of them takes, as in `3,3,2`.",
             [&](const std::string& text) { settings.shard_shares = parse_shares(text); })
      ->default_str("equal");
  add_number(app, "--ffn-ranks", settings.ffn_ranks, 0, protocol::kMaxRanksPerRole,
             "Processes that divide the experts. With 0, each attention rank holds them all.")
      ->default_str("1, or 0 on a single GPU");
  add_number(app, "--expert-replicas", settings.expert_copies, 1, protocol::kMaxRanksPerRole,
             "FFN ranks that hold a copy of each expert, so that one can take over from another.");
  add_choice(app, "--shared-experts", settings.shared_experts_on_ffn, {{"attention", false}, {"ffn", true}},
             "The ranks that run DeepSeek's shared expert.");
  add_size(app, "--expert-memory", cluster.expert_memory_bytes,
           "The memory limit for the experts of each FFN rank on this machine.")
      ->default_str("no limit");

  // CLI11 applies flags in the order of their declaration, so the two after this one override it.
  app.add_option_function<int>(
         "--threads", [&](int threads) { cluster.attention_threads = cluster.ffn_threads = threads; },
         "Threads in each rank.")
      ->check(between(1, kMaxThreads))
      ->default_str("its share of the physical cores");
  add_number(app, "--attention-threads", cluster.attention_threads, 1, kMaxThreads,
             "Threads in each attention rank.")
      ->default_str("`--threads`");
  add_number(app, "--ffn-threads", cluster.ffn_threads, 1, kMaxThreads, "Threads in each FFN rank.")
      ->default_str("`--threads`");

  add_number(app, "--startup-timeout", cluster.startup_timeout_seconds, 0.01, kMaxSeconds,
             "Seconds for hosts to join and ranks to load.");
  add_number(app, "--rank-timeout", cluster.rank_timeout_seconds, 0.01, kMaxSeconds,
             "Seconds of silence after which a rank counts as lost. A busy rank is not silent.");
  add_number(app, "--recovery-timeout", cluster.recovery_timeout_seconds, 0, kMaxSeconds,
             "Seconds that requests wait for a missing rank, not counting its time to load.");
  add_number(app, "--max-restarts", cluster.max_restarts, 0, 1'000'000,
             "How often in a row a rank is restarted without serving in between.");
  app.add_option("--trace", cluster.trace_file, "Writes a timeline of all ranks, for ui.perfetto.dev.")
      ->type_name("FILE");
}

void add_device_flags(CLI::App& app, planning::ClusterOptions& cluster) {
  using enum planning::DeviceKind;
  app.option_defaults()->group("Devices");
  add_choice(app, "--device", cluster.device, {{"cpu", cpu}, {"cuda", cuda}}, "What the ranks compute on.");
  add_choice(app, "--ffn-device", cluster.ffn_device, {{"cpu", cpu}, {"cuda", cuda}},
             "What the FFN ranks compute on.")
      ->default_str("`--device`");
  add_parsed(app, "--gpu-expert-memory", "SIZE",
             "Memory on each attention rank's GPU for copies of the most used experts. 0 keeps none.",
             [&](const std::string& text) { cluster.gpu_expert_bytes = parse_size_or_zero(text); })
      ->default_str("what the KV cache leaves");
  app.add_flag("--enforce-eager", cluster.settings.enforce_eager, "Turns CUDA graphs off.");
}

void add_machine_flags(CLI::App& app, planning::ClusterOptions& cluster) {
  using enum planning::HostRole;
  app.option_defaults()->group("Machines");
  add_choice(app, "--role", cluster.role, {{"all", all}, {"attention", attention}, {"ffn", ffn}},
             "The ranks that this command starts.");
  add_number(app, "--local-ranks", cluster.local_ranks, 0, 65536,
             "How many ranks start here, with the role `attention` or `ffn`.")
      ->default_str("all that are missing");
  add_number(app, "--local-ffn-ranks", cluster.local_ffn_ranks, 0, protocol::kMaxRanksPerRole,
             "FFN ranks that start here too, with the role `attention` or `--headless`.");
  app.add_flag("--headless", cluster.headless, "Adds attention ranks to a front end that runs elsewhere.");
  add_number(app, "--tensor-parallel-rank", cluster.first_shard, 0, protocol::kMaxRanksPerRole - 1,
             "The place in its replica that the first attention rank of `--headless` takes, from 0.")
      ->default_str("the first that is vacant");
  app.add_flag("--persistent", cluster.is_persistent,
               "Keeps a host that joins running when the front end ends, and waits for the next one.");
  add_parsed(app, "--weight-cache-dir", "FOLDER",
             "Where a host that joins without MODEL keeps the weights that it gets from the front end.",
             [&](const std::string& path) { cluster.weight_cache.folder = absolute_folder(path); })
      ->default_str("`~/.cache/cleave/weights`");
  add_parsed(app, "--weight-cache-disk", "SIZE", "The limit on that folder's size. 0 keeps no weights.",
             [&](const std::string& text) { cluster.weight_cache.max_bytes = parse_size_or_zero(text); })
      ->default_str("three quarters of the disk's free space");
  app.add_option("--afd-host", cluster.afd_host, "The front end's address, at which other hosts join.")
      ->capture_default_str();
  add_number(app, "--afd-port", cluster.afd_port, 0, 65535, "The port at which other hosts join.")
      ->default_str("1239");
}

void add_exchange_flags(CLI::App& app, planning::ClusterOptions& cluster) {
  using enum planning::TransportChoice;
  using enum scheduler::MicroBatchSplit;
  protocol::Settings& settings = cluster.settings;
  app.option_defaults()->group("Exchange");
  add_choice(app, "--transport", cluster.transport,
             {{"auto", automatic}, {"shm", shm}, {"tls", tls}, {"ucx", ucx}, {"nvshmem", nvshmem}},
             "What links the ranks. `auto` is shared memory within a machine, and TLS between machines.");
  add_number(app, "--stages", settings.ubatches, 1, kMaxTokens, "Micro-batches in a step.")
      ->default_str("chosen for each step");
  add_choice(app, "--stage-split", settings.ubatch_split, {{"token", token}, {"request", request}},
             "Whether a micro-batch may end at any token, or only between requests.");
  add_choice(app, "--wire-quant", settings.numerics.int8_wire, {{"none", false}, {"int8", true}},
             "Quantises each token's activations on their way to the experts.");
  add_size(app, "--window-size", cluster.window_bytes, "The limit on the buffer memory of each link.")
      ->default_str("1GiB");
}

void add_batch_flags(CLI::App& app, planning::ClusterOptions& cluster) {
  protocol::Settings& settings = cluster.settings;
  app.option_defaults()->group("Batching");
  add_number(app, "--max-model-len", settings.max_model_len, 1, kMaxTokens,
             "Tokens in a prompt and its reply together.")
      ->default_str("all that the model and the cache allow");
  add_number(app, "--max-num-seqs", settings.batch.sequences, 1, kMaxTokens,
             "Requests that run at once in each replica.");
  add_number(app, "--max-num-batched-tokens", settings.batch.tokens, 1, kMaxTokens,
             "Tokens in one step. The default is lowered if memory is short.")
      ->each([&](const std::string& /*text*/) { cluster.is_step_given = true; });
  add_size(app, "--kv-cache-memory", settings.kv_cache_bytes,
           "The memory limit for each attention rank's KV cache.")
      ->default_str("a share of the free memory");
  app.add_flag("--enable-prefix-caching,!--no-enable-prefix-caching", settings.prefix_caching,
               "Reuses the KV cache of earlier requests that began with the same tokens.")
      ->default_str("on");
  CLI::Option* folder = add_parsed(
      app, "--prefix-cache-dir", "FOLDER", "Also keeps the prefix cache there, for later starts too.",
      [&](const std::string& path) { settings.disk_cache.folder = absolute_folder(path); });
  add_size(app, "--prefix-cache-disk", settings.disk_cache.max_bytes, "The limit on that folder's size.")
      ->default_str("half of the disk's free space, up to 64GiB")
      ->needs(folder);
  CLI::Option* config =
      add_parsed(app, "--speculative-config", "JSON",
                 "Sets the drafter's `method` (`auto`, `ngram`, `mtp` or `dspark`), and fixes the length of "
                 "drafts at `num_speculative_tokens`.",
                 [&](const std::string& text) {
                   compat::read_speculative_config(text, settings.speculation);
                   cluster.is_speculation_given = true;
                 })
          ->default_str("`auto`, with lengths chosen at each step");
  app.add_flag_callback(
         "--no-speculation", [&] { settings.speculation.is_on = false; },
         "Makes no drafts, and loads no drafter.")
      ->excludes(config);
}

}  // namespace

void add_cluster_flags(CLI::App& app, Arguments& arguments) {
  add_model_flags(app, arguments);
  add_rank_flags(app, arguments.cluster);
  add_device_flags(app, arguments.cluster);
  add_machine_flags(app, arguments.cluster);
  add_exchange_flags(app, arguments.cluster);
  add_batch_flags(app, arguments.cluster);
  app.option_defaults()->group("Options");
}

void require_model(CLI::App& app) { app.get_option("MODEL")->required()->default_str(""); }

bool asks_for_ffn_ranks(const CLI::App& app) {
  constexpr std::array kFlags = {"--ffn-ranks",       "--ffn-device",    "--ffn-threads",
                                 "--expert-replicas", "--expert-memory", "--shared-experts",
                                 "--transport",       "--window-size",   "--additional-config"};
  return std::ranges::any_of(kFlags, [&](const char* flag) { return was_given(app, flag); });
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
