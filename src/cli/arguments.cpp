#include "cli/arguments.hpp"

#include <cmath>
#include <iostream>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "base/host.hpp"

namespace cleave {
namespace {

constexpr int kMostThreads = 4096;
constexpr int kMostTokens = 1 << 24;

/// CLI::Range, but with a message that reads well and no way past it for a NaN.
CLI::Validator between(double least, double most) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    if (CLI::detail::lexical_cast(text, value) && value >= least && value <= most) return std::string();
    return fmt::format("'{}' is not a number from {} to {}", text, least, most);
  };
  return {check, ""};
}

/// An option whose text goes to `read`, which may refuse it with an Error.
CLI::Option* add_parsed(CLI::App& app, const std::string& name, const std::string& type,
                        const std::string& help, const std::function<void(const std::string&)>& read) {
  const auto read_or_refuse = [name, read](const std::string& text) {
    try {
      read(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return app.add_option_function<std::string>(name, read_or_refuse, help)->type_name(type);
}

void add_size(CLI::App& app, const std::string& name, std::int64_t& bytes, const std::string& help) {
  add_parsed(app, name, "SIZE", help, [&bytes](const std::string& text) { bytes = parse_byte_size(text); });
}

void add_choice(CLI::App& app, const std::string& name, const std::vector<std::string>& choices,
                const std::string& help, const std::function<void(const std::string&)>& read) {
  add_parsed(app, name, "", help, read)->check(CLI::IsMember(choices));
}

void add_model_options(CLI::App& app, Arguments& arguments) {
  Settings& settings = arguments.cluster.settings;
  app.option_defaults()->group("Model");
  app.add_option("MODEL", arguments.model, "A folder or a Hugging Face name; by default, a small chat model");
  app.add_option("--revision", arguments.revision, "A branch, tag or commit on the hub")
      ->capture_default_str();
  add_choice(app, "--dtype", {"auto", "bfloat16", "float16", "float32"},
             "The type of the KV cache and of rows between ranks; auto is bfloat16",
             [&](const std::string& name) {
               settings.numerics.dtype = dtype_named(name).value_or(DType::bfloat16);
             });
  add_choice(app, "--quantization", {"int8", "mxfp4"}, "Quantise the weights as they load",
             [&](const std::string& name) {
               settings.numerics.quantization = name == "int8" ? Quantization::int8 : Quantization::mxfp4;
             });
  add_choice(app, "--load-format", {"auto", "dummy"}, "dummy makes random weights from config.json alone",
             [&](const std::string& name) { settings.model.dummy_weights = name == "dummy"; });
  add_parsed(app, "--hf-overrides", "JSON", "Values to merge into config.json", [&](const std::string& text) {
    if (!parse_json(text, "the value").is_object()) throw Error("the value must be a JSON object");
    settings.model.overrides = text;
  });
}

void add_rank_options(CLI::App& app, ClusterOptions& cluster) {
  constexpr double kLongestWaitSeconds = 1e9;
  app.option_defaults()->group("Ranks");
  app.add_option("--data-parallel-size", cluster.replicas, "Attention replicas, each with its own requests")
      ->check(between(1, 256))
      ->capture_default_str();
  app.add_option("--tensor-parallel-size", cluster.settings.tensor_parallel_size,
                 "Attention ranks in each replica, which share out its heads")
      ->check(between(1, 256))
      ->capture_default_str();
  app.add_option("--ffn-ranks", cluster.settings.ffn_ranks,
                 "Processes that hold the experts; 0 leaves them with attention")
      ->check(between(0, 256))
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
      ->check(between(1, kMostThreads));
  app.add_option("--attention-threads", cluster.attention_threads, "Threads in each attention rank")
      ->check(between(1, kMostThreads));
  app.add_option("--ffn-threads", cluster.ffn_threads, "Threads in each FFN rank")
      ->check(between(1, kMostThreads));

  app.add_option("--startup-timeout", cluster.startup_timeout_seconds,
                 "Seconds that the ranks may take to load")
      ->check(between(0.01, kLongestWaitSeconds))
      ->capture_default_str();
  app.add_option("--rank-timeout", cluster.rank_timeout_seconds,
                 "Seconds of silence after which a rank counts as lost")
      ->check(between(0.01, kLongestWaitSeconds))
      ->capture_default_str();
}

void add_role_options(CLI::App& app, ClusterOptions& cluster) {
  app.option_defaults()->group("Machines");
  add_choice(
      app, "--role", {"all", "attention", "ffn"}, "The ranks to start on this machine; by default, all",
      [&](const std::string& name) {
        cluster.role = name == "all" ? HostRole::all : name == "ffn" ? HostRole::ffn : HostRole::attention;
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

void add_exchange_options(CLI::App& app, ClusterOptions& cluster) {
  Settings& settings = cluster.settings;
  app.option_defaults()->group("Exchange");
  add_choice(app, "--transport", {"auto", "shm", "ucx"},
             "What carries the rows; auto is shared memory within a machine, and UCX between machines",
             [&](const std::string& name) {
               using enum TransportChoice;
               cluster.transport = name == "auto" ? automatic : name == "shm" ? shm : ucx;
             });
  app.add_option("--stages", settings.stages,
                 "Micro-batches in a step; by default, whatever should be fastest")
      ->check(between(1, kMostTokens));
  add_choice(app, "--stage-split", {"token", "request"}, "Where a step may be cut; by default, at any token",
             [&](const std::string& name) {
               settings.stage_split = name == "token" ? StageSplit::token : StageSplit::request;
             });
  add_choice(app, "--wire-quant", {"none", "int8"}, "Quantise each token's row on its way to the experts",
             [&](const std::string& name) { settings.numerics.int8_wire = name == "int8"; });
  add_size(app, "--window-size", cluster.window_bytes,
           "The most memory shared by a pair of ranks; by default, 1GiB");
}

void add_batch_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->group("Batching");
  app.add_option("--max-model-len", settings.max_model_len,
                 "Tokens in a prompt and its reply; by default, all that the model and the cache allow")
      ->check(between(1, kMostTokens));
  app.add_option("--max-num-seqs", settings.batch.sequences, "Requests that run at once")
      ->check(between(1, kMostTokens))
      ->capture_default_str();
  app.add_option("--max-num-batched-tokens", settings.batch.tokens, "Tokens in one step")
      ->check(between(1, kMostTokens))
      ->capture_default_str();
  add_size(
      app, "--kv-cache-memory", settings.kv_cache_bytes,
      "The most memory for each attention rank's KV cache; by default, half of what the weights leave free");
  app.add_flag("--enable-prefix-caching,!--no-enable-prefix-caching", settings.prefix_caching,
               "Reuse what earlier requests computed for the same first tokens; on by default");
}

CLI::App& add_command(CLI::App& parent, const std::string& name, Command command, const std::string& help,
                      Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand(name, help);
  app.callback([&arguments, command] { arguments.command = command; });
  if (command != Command::rank && command != Command::bench_exchange) {
    add_model_options(app, arguments);
    add_rank_options(app, arguments.cluster);
    add_role_options(app, arguments.cluster);
    add_exchange_options(app, arguments.cluster);
    add_batch_options(app, arguments.cluster.settings);
    app.option_defaults()->group("Options");
  }
  return app;
}

void add_chat_template_option(CLI::App& app, Arguments& arguments) {
  app.add_option("--chat-template", arguments.chat_template_file,
                 "A Jinja template to use in place of the model's")
      ->type_name("FILE");
}

void add_serve_options(CLI::App& app, Arguments& arguments) {
  app.add_option("--host", arguments.server.host, "The address to listen on")->capture_default_str();
  app.add_option("--port", arguments.server.port, "The port to listen on; 0 takes a free one")
      ->check(between(0, 65535))
      ->capture_default_str();
  app.add_option("--served-model-name", arguments.served_model_name, "The model's name in the API");
  add_parsed(app, "--api-key", "TEXT", "Require this bearer token", [&](const std::string& key) {
    if (key.empty()) throw Error("the key is empty");  // an unset shell variable must not open the server
    arguments.server.api_key = key;
  });
  add_chat_template_option(app, arguments);
}

void add_reply_options(CLI::App& app, Arguments& arguments) {
  ReplyOptions& reply = arguments.reply;
  app.add_option("--max-tokens", reply.max_tokens, "The longest reply")->check(between(1, kMostTokens));
  app.add_option("--temperature", reply.temperature, "0 is greedy; by default, the model's")
      ->check(between(0, 100));
  app.add_option("--seed", reply.seed, "Makes sampling repeatable");
  app.add_option("--system-prompt", reply.system_prompt, "A system message to start with");
  app.add_option("--reasoning-effort", reply.reasoning_effort, "Has DeepSeek-V4 think: low, high or max");
  add_chat_template_option(app, arguments);
}

void add_bench_options(CLI::App& app, BenchOptions& bench) {
  const auto add_list = [&](const char* name, std::vector<int>& list, const char* help) {
    app.add_option(name, list, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->check(between(0, kMostTokens))
        ->capture_default_str();
  };
  app.get_option("MODEL")->required()->description("A folder or a Hugging Face name");
  add_list("--prefill", bench.prompt_lengths, "Prompt lengths to time; 0 for none");
  add_list("--decode", bench.batch_sizes, "Numbers of sequences to decode together; 0 for none");
  app.add_option("--decode-steps", bench.decode_steps, "Steps to time in each decode")
      ->check(between(1, kMostTokens))
      ->capture_default_str();
  app.add_option("--repeats", bench.repeats, "Timed runs of each case")
      ->check(between(1, 1000))
      ->capture_default_str();
}

void add_exchange_bench_options(CLI::App& app, ExchangeBenchOptions& bench) {
  bench.threads = usable_cores();
  app.add_option("--ffn-ranks", bench.ffn_ranks, "Processes that hold the experts")
      ->check(between(1, 64))
      ->capture_default_str();
  app.add_option("--threads", bench.threads, "Threads in each rank; by default, the usable cores")
      ->check(between(1, kMostThreads));
  app.add_option("--rounds", bench.rounds, "Timed round trips at each shape")
      ->check(between(1, 1'000'000))
      ->capture_default_str();
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Serves mixture-of-experts language models, with attention and experts in separate processes.",
               "cleave");
  app.set_version_flag("--version", "cleave " CLEAVE_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);

  add_serve_options(add_command(app, "serve", Command::serve, "Serve the OpenAI-compatible API", arguments),
                    arguments);
  CLI::App& generate = add_command(app, "generate", Command::generate, "Print one reply", arguments);
  generate.add_option("--prompt", arguments.prompt, "The user's message")->required();
  add_reply_options(generate, arguments);
  add_reply_options(add_command(app, "chat", Command::chat, "Talk to the model in the terminal", arguments),
                    arguments);
  CLI::App& bench = *app.add_subcommand("bench", "Measure speed and memory")->require_subcommand(1);
  add_bench_options(add_command(bench, "model", Command::bench_model, "Time prefill and decode", arguments),
                    arguments.bench);
  add_exchange_bench_options(
      add_command(bench, "exchange", Command::bench_exchange, "Time dispatch and combine", arguments),
      arguments.exchange_bench);
  for (CLI::App* benchmark : bench.get_subcommands({}))
    benchmark->add_flag("--json", arguments.as_json, "Print the figures as one JSON object");
  // Internal, and so hidden from the help: how the front end starts a rank.
  add_command(app, "rank", Command::rank, "", arguments)
      .group("")
      ->add_option("LINK", arguments.rank_link)
      ->required();

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("a command (serve, generate, chat or bench)");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::cerr << "error: " << error.what() << "; see --help\n";
    return 2;
  }
  return arguments;
}

}  // namespace cleave
