#include "cli/arguments.hpp"

#include <cmath>
#include <cstdlib>
#include <iostream>

#include "base/host.hpp"
#include "cli/cluster_flags.hpp"
#include "cli/usage_errors.hpp"
#include "cli/vllm_flags.hpp"
#include "server/access.hpp"
#include "server/sampling_fields.hpp"

namespace cleave::cli {
namespace {

constexpr const char* kExamples = R"(Each command has a --help of its own. For example:
  cleave chat
  cleave serve Qwen/Qwen3-30B-A3B --quantization int8
  cleave plan deepseek-ai/DeepSeek-V4-Flash --machines 64G,64G,64G)";

constexpr const char* kServeNotes = R"(Environment:
  CLEAVE_CLUSTER_TOKEN        A secret, the same on every machine of a cluster
  HF_HOME                     Where downloads are kept; by default, ~/.cache/huggingface
  HF_TOKEN                    For private and gated models

With the experts on a second machine:
  10.0.0.1$ cleave serve MODEL --afd-host 10.0.0.1 --role attention
  10.0.0.2$ cleave serve MODEL --afd-host 10.0.0.1 --role ffn)";

CLI::App& add_command(CLI::App& parent, const std::string& name, Command command, const std::string& help,
                      Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand(name, help);
  app.callback([&app, &arguments, command] {
    arguments.command = command;
    arguments.cluster.asks_for_ffn_ranks = asks_for_ffn_ranks(app);
    if (arguments.cluster.joins() && command != Command::serve && command != Command::plan)
      throw CLI::ValidationError(
          "--role ffn and --headless are for `serve`, as they only lend ranks to a front end");
  });
  if (command != Command::rank && command != Command::bench_exchange && command != Command::bench_serve) {
    add_cluster_options(app, arguments);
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
  add_parsed(app, "--api-key", "TEXT", "Require this bearer token; by default, CLEAVE_API_KEY",
             [&](const std::string& key) {
               if (key.empty())
                 throw Error("the key is empty");  // an unset shell variable must not open the server
               arguments.server.api_key = key;
             });
  add_parsed(
      app, "--api-key-file", "FILE", "Further keys, one on each line; they share no prefix cache",
      [&](const std::string& file) { arguments.server.keys_from_file = server::read_api_key_file(file); });
  add_parsed(app, "--allowed-hosts", "JSON",
             R"(Further names of a server without a key, as ["llm.example.com"])",
             [&](const std::string& text) { arguments.server.allowed_hosts = server::parse_hosts(text); });
  add_parsed(
      app, "--allowed-origins", "JSON", R"(Web pages that may use the API, as ["*"]; by default, local ones)",
      [&](const std::string& text) { arguments.server.allowed_origins = server::parse_origins(text); });
  app.add_option("--max-num-queued-reqs", arguments.server.limits.open_choices,
                 "Requests that may run or wait; more get a 503")
      ->check(between(1, 1 << 20))
      ->capture_default_str();
  add_parsed(app, "--override-generation-config", "JSON", R"(Sampling defaults, as {"temperature": 0.6})",
             [&](const std::string& text) { arguments.server.overrides.set_generation_config(text); });
  add_parsed(app, "--default-chat-template-kwargs", "JSON",
             R"(For every chat, as {"enable_thinking": false})",
             [&](const std::string& text) { arguments.server.overrides.set_chat_template_kwargs(text); });
  add_chat_template_option(app, arguments);
  app.footer(kServeNotes);
}

/// Unlike a flag, a variable is hidden from other users. CLI11's envname would take an empty one for none.
void take_api_key_from_environment(server::ServerOptions& server) {
  const char* key = std::getenv("CLEAVE_API_KEY");
  if (key == nullptr || server.api_key) return;
  if (*key == '\0') throw CLI::ValidationError("CLEAVE_API_KEY is empty; set it to a key, or unset it");
  server.api_key = key;
}

void add_reply_options(CLI::App& app, Arguments& arguments) {
  ReplyOptions& reply = arguments.reply;
  app.add_option("--max-tokens", reply.max_tokens, "The longest reply")->check(between(1, kMaxTokens));
  app.add_option("--temperature", reply.temperature, "0 is greedy; by default, the model's")
      ->check(between(0, static_cast<int>(server::kMaxTemperature)));
  app.add_option("--seed", reply.seed, "Makes sampling repeatable");
  app.add_option("--system-prompt", reply.system_prompt, "A system message to start with");
  app.add_option("--reasoning-effort", reply.reasoning_effort,
                 "How hard the model thinks: none, low, high or max");
  add_chat_template_option(app, arguments);
}

/// Bytes in a second, from a size such as "100GB" or from bits such as "10Gbit".
double parse_bandwidth(std::string text) {
  if (text.ends_with("/s")) text.resize(text.size() - 2);
  if (!text.ends_with("bit")) return static_cast<double>(parse_byte_size(text));
  return static_cast<double>(parse_byte_size(text.substr(0, text.size() - 3) + "B")) / 8;
}

std::int64_t parse_machine_memory(const std::string& text) {
  const std::int64_t bytes = parse_byte_size(text);
  if (bytes < kMiB)
    throw Error("'{}' is only {}; give each machine's memory with its unit, as in 64G,64G", text,
                format_byte_size(bytes));
  return bytes;
}

void add_plan_options(CLI::App& app, planning::Question& question) {
  planning::Hardware& hardware = question.hardware;
  const auto add_number = [&](const char* name, auto& number, double least, double most, const char* help) {
    app.add_option(name, number, help)->check(between(least, most))->capture_default_str();
  };
  app.option_defaults()->group("Planning");
  app.get_option("MODEL")->required()->description("A folder or a Hugging Face name");
  add_parsed(app, "--machines", "SIZE,...", "The memory of each of your machines; the first takes attention",
             [&](const std::string& text) {
               for (const std::string& size : CLI::detail::split(text, ','))
                 question.machines.push_back(parse_machine_memory(size));
               if (question.machines.size() > protocol::kMaxRanksPerRole)
                 throw Error("there may be at most {}", protocol::kMaxRanksPerRole);
             })
      ->excludes("--ffn-ranks", "--expert-memory", "--additional-config");
  add_number("--context", question.workload.context, 1, kMaxTokens, "Tokens in a sequence");
  add_number("--concurrency", question.workload.sequences, 1, 65536, "Sequences at once in each replica");
  add_parsed(app, "--memory-bandwidth", "SIZE", "Of a machine, in a second; by default, 100GB",
             [&](const std::string& text) { hardware.memory_bytes_per_second = parse_bandwidth(text); });
  add_parsed(app, "--link-bandwidth", "SIZE", "Of a machine's link, in a second; by default, 10Gbit",
             [&](const std::string& text) { hardware.link_bytes_per_second = parse_bandwidth(text); });
  add_number("--link-latency", hardware.round_trip_microseconds, 0, 1e9, "Microseconds for a round trip");
  add_number("--tflops", hardware.teraflops, 1e-6, 1e9,
             "A machine's arithmetic, in 10^12 operations a second");
}

void add_bench_options(CLI::App& app, BenchOptions& bench) {
  const auto add_list = [&](const char* name, std::vector<int>& list, const char* help) {
    app.add_option(name, list, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->check(between(0, kMaxTokens))
        ->capture_default_str();
  };
  app.get_option("MODEL")->required()->description("A folder or a Hugging Face name");
  add_list("--prefill", bench.prompt_lengths, "Prompt lengths to time; 0 for none");
  add_list("--decode", bench.batch_sizes, "Numbers of sequences to decode together; 0 for none");
  app.add_option("--decode-context", bench.decode_context, "Tokens of each sequence's prompt in a decode")
      ->check(between(1, kMaxTokens))
      ->capture_default_str();
  app.add_option("--warm-ups", bench.warm_ups, "Untimed runs of each case")
      ->check(between(0, 1000))
      ->capture_default_str();
  app.add_option("--decode-steps", bench.decode_steps, "Steps to time in each decode")
      ->check(between(1, kMaxTokens))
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
      ->check(between(1, kMaxThreads));
  app.add_option("--rounds", bench.rounds, "Timed round trips at each shape")
      ->check(between(1, 1'000'000))
      ->capture_default_str();
}

void add_workload_options(CLI::App& app, replay::WorkloadOptions& workload) {
  app.option_defaults()->group("Load");
  add_parsed(app, "TRACE,--trace,--dataset-path", "FILE",
             "In Mooncake's format; without one, arrivals are Poisson", [&](const std::string& path) {
               if (path.empty()) throw Error("the path is empty");
               workload.trace = path;
             });
  app.add_option("--num-prompts", workload.count, "Requests to send; by default the whole trace, or 100")
      ->check(between(1, 10'000'000));
  app.add_option("--request-rate", workload.requests_per_second,
                 "Mean requests a second, or inf; by default the trace's own, or 1")
      ->check(between(1e-6, HUGE_VAL));
  app.add_option("--speed", workload.speed, "Multiplies the rate")->check(between(1e-6, 1e9));
  add_parsed(app, "--length-scale", "X", "Multiplies the lengths, as 0.25 or 1/64 does",
             [&](const std::string& text) { workload.length_scale = parse_length_scale(text); });
  app.add_option("--input-len,--random-input-len", workload.input_tokens,
                 "Tokens in every prompt; by default the trace's, or 512")
      ->check(between(1, kMaxTokens));
  app.add_option("--output-len,--random-output-len", workload.output_tokens,
                 "Tokens in every reply; by default the trace's, or 128")
      ->check(between(1, kMaxTokens));
  app.add_option("--trace-block-size", workload.trace_block_tokens, "Tokens for each of the trace's hash_ids")
      ->check(between(1, kMaxTokens))
      ->capture_default_str();
  app.add_option("--seed", workload.seed, "Of the arrivals and the prompts")->capture_default_str();
}

void add_serve_bench_options(CLI::App& app, ServeBenchOptions& bench) {
  add_workload_options(app, bench.workload);
  app.option_defaults()->group("Requests");
  add_parsed(app, "--base-url", "URL", "Of any OpenAI-compatible server; by default, http://127.0.0.1:8000",
             [&](const std::string& text) { bench.target.url = replay::BaseUrl(text); });
  app.add_option("--api-key", bench.target.api_key, "A bearer token")->envname("OPENAI_API_KEY");
  app.add_option("--model", bench.requests.model, "By default, the first that the server lists");
  add_parsed(app, "--extra-body", "JSON", "An object to merge into every request",
             [&](const std::string& text) {
               replay::check_extra_body(text);
               bench.requests.extra_body = text;
             });
  add_choice(app, "--prompts", {"ids", "text"}, "Token ids, or a common word for each token",
             [&](const std::string& kind) { bench.requests.as_text = kind == "text"; });
  add_parsed(app, "--token-ids", "FIRST-LAST", "The ids that prompts are drawn from; by default, 1300-3999",
             [&](const std::string& text) { bench.token_ids = parse_token_range(text); });
  app.add_option("--num-warmups", bench.warm_ups, "Short requests to send before the clock starts")
      ->check(between(0, 1000))
      ->capture_default_str();
  app.add_option("--timeout", bench.target.timeout_seconds, "Seconds after which a request has failed")
      ->check(between(0.001, 1e6))
      ->capture_default_str();

  app.option_defaults()->group("Report");
  app.add_option("--slo-ttft", bench.slo.ttft_seconds, "The SLO's seconds to the first token")
      ->check(between(0, 1e9))
      ->capture_default_str();
  app.add_option("--slo-tpot", bench.slo.tpot_seconds, "The SLO's seconds for each later token")
      ->check(between(0, 1e9));
  app.add_option("--save-json", bench.json_file, "Write the figures and a record of each request")
      ->type_name("FILE");
  app.add_option("--save-html", bench.html_file, "Write a page with plots")->type_name("FILE");
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Serves mixture-of-experts language models, with attention and experts in separate processes.",
               "cleave");
  app.set_version_flag("--version", "cleave " CLEAVE_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);

  VllmOptions vllm;
  CLI::App& serve = add_command(app, "serve", Command::serve, "Serve the OpenAI-compatible API", arguments);
  add_serve_options(serve, arguments);
  add_vllm_options(serve, vllm);
  CLI::App& generate = add_command(app, "generate", Command::generate, "Print one reply", arguments);
  generate.add_option("--prompt", arguments.prompt, "The user's message")->required();
  add_reply_options(generate, arguments);
  add_reply_options(add_command(app, "chat", Command::chat, "Talk to the model in the terminal", arguments),
                    arguments);
  CLI::App& plan =
      add_command(app, "plan", Command::plan, "Estimate memory and speed from the config", arguments);
  add_vllm_options(plan, vllm);
  add_plan_options(plan, arguments.plan.question);
  CLI::App& bench = *app.add_subcommand("bench", "Measure speed and memory")->require_subcommand(1);
  add_bench_options(add_command(bench, "model", Command::bench_model, "Time prefill and decode", arguments),
                    arguments.bench);
  add_exchange_bench_options(
      add_command(bench, "exchange", Command::bench_exchange, "Time dispatch and combine", arguments),
      arguments.exchange_bench);
  add_serve_bench_options(
      add_command(bench, "serve", Command::bench_serve, "Load a running server", arguments),
      arguments.serve_bench);
  for (CLI::App* command : {&plan, bench.get_subcommand("model"), bench.get_subcommand("exchange"),
                            bench.get_subcommand("serve")})
    command->add_flag("--json", arguments.as_json, "Print the figures as one JSON object");
  // Internal, and so hidden from the help: how the front end starts a rank.
  add_command(app, "rank", Command::rank, "", arguments)
      .group("")
      ->add_option("DESCRIPTORS", arguments.rank_descriptors)
      ->expected(2)
      ->required();
  app.footer(kExamples);  // last, or the commands would inherit it

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("a command");
    if (serve) take_api_key_from_environment(arguments.server);
    if (serve || plan) apply_vllm_options(serve ? serve : plan, vllm, arguments.cluster);
    arguments.server.seed = vllm.seed;
    arguments.plan.serve_flags = serve_flags_of(plan);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::cerr << "error: " << describe_usage_error(app, error) << '\n';
    return 2;
  }
  return arguments;
}

}  // namespace cleave::cli
