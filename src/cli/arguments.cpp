#include "cli/arguments.hpp"

#include <cstdlib>
#include <iostream>
#include <memory>

#include "cli/compat/vllm_flags.hpp"
#include "cli/flag_groups.hpp"
#include "cli/usage_errors.hpp"
#include "server/access.hpp"
#include "server/core/sampling_fields.hpp"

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
  10.0.0.2$ cleave serve --afd-host 10.0.0.1 --role ffn)";

/// Shows a default after the help text, where there is room for one that is described in words.
/// tools/flag_reference.py parses this format.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_type_name().empty() ? "" : " " + option->get_type_name();
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    if (option->get_required()) return option->get_description() + " [required]";
    if (option->get_default_str().empty()) return option->get_description();
    return fmt::format("{} [default: {}]", option->get_description(), option->get_default_str());
  }
};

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
  return app;
}

void add_chat_template_flag(CLI::App& app, Arguments& arguments) {
  app.add_option("--chat-template", arguments.chat_template_file, "A Jinja chat template.")
      ->type_name("FILE")
      ->default_str("the model's");
}

void add_vllm_flags(CLI::App& app, compat::VllmOptions& vllm) {
  app.option_defaults()->group("Compatibility");
  add_parsed(app, "--additional-config", "JSON", R"(afd-plugin's settings, as in `{"afd": {...}}`.)",
             [&](const std::string& text) { vllm.additional_config = compat::read_additional_config(text); });
  app.add_option("--seed", vllm.seed, "Seeds the requests that have no `seed` of their own.")
      ->default_str("random");
  app.add_option("--data-parallel-address", vllm.data_parallel_address,
                 "Stands in for a missing `--afd-host`.");
  add_number(app, "--data-parallel-size-local", vllm.local_replicas, 0, protocol::kMaxRanksPerRole,
             "`--local-ranks`, counted in replicas.")
      ->default_str("");
  add_number(app, "--prefill-context-parallel-size", vllm.context_parallel_size, 1,
             protocol::kMaxRanksPerRole, "Multiplies `--tensor-parallel-size`.");
  for (const auto& [name, takes] : compat::ignored_flags()) {
    CLI::Option* option = takes == compat::Takes::nothing ? app.add_flag(name) : app.add_option(name);
    option->group("");  // hidden from the help
    if (takes == compat::Takes::values) option->allow_extra_args();
  }
  app.get_option("--worker-cls")->each([&](const std::string& name) { vllm.worker_class = name; });
  app.get_option("--tokenizer-mode")->each([&](const std::string& mode) { vllm.tokenizer_mode = mode; });
}

void add_serve_flags(CLI::App& app, Arguments& arguments, compat::VllmOptions& vllm) {
  server::ServerOptions& options = arguments.server;
  add_cluster_flags(app, arguments);
  app.add_option("--host", options.host, "The address that the API listens on.")->capture_default_str();
  add_number(app, "--port", options.port, 0, 65535, "The port that the API listens on. 0 takes a free one.");
  app.add_option("--served-model-name", arguments.served_model_names,
                 "The model's names in the API. Replies have the first.")
      ->trigger_on_parse()  // so that a repeated flag replaces the list
      ->type_name("NAME...")
      ->default_str("MODEL");
  add_parsed(app, "--api-key", "TEXT", "Requires this bearer token.", [&](const std::string& key) {
    // An unset shell variable must not open the server.
    if (key.empty()) throw Error("the key is empty");
    options.api_key = key;
  })->default_str("`$CLEAVE_API_KEY`");
  add_parsed(app, "--api-key-file", "FILE", "Further keys, one on each line. Keys share no prefix cache.",
             [&](const std::string& file) { options.keys_from_file = server::read_api_key_file(file); });
  add_parsed(app, "--allowed-hosts", "JSON",
             R"(Further host names for a server without a key, as in `["llm.example.com"]`.)",
             [&](const std::string& text) { options.allowed_hosts = server::parse_hosts(text); });
  add_parsed(app, "--allowed-origins", "JSON", R"(The web pages that may use the API, as in `["*"]`.)",
             [&](const std::string& text) { options.allowed_origins = server::parse_origins(text); })
      ->default_str("pages on localhost");
  add_number(app, "--max-num-queued-reqs", options.limits.open_choices, 1, 1 << 20,
             "Requests that may run or wait, counting each choice. Further ones get a 503.");
  options.logs_requests = true;
  app.add_flag("--enable-log-requests,!--no-enable-log-requests,!--disable-log-requests",
               options.logs_requests, "Logs a line for each request, without its text.")
      ->default_str("on");
  add_parsed(app, "--override-generation-config", "JSON",
             R"(Replaces the model's sampling defaults, as in `{"temperature": 0.6}`.)",
             [&](const std::string& text) { options.overrides.set_generation_config(text); });
  add_parsed(app, "--default-chat-template-kwargs", "JSON",
             R"(Variables for the chat template, as in `{"enable_thinking": false}`.)",
             [&](const std::string& text) { options.overrides.set_chat_template_kwargs(text); });
  add_chat_template_flag(app, arguments);
  add_vllm_flags(app, vllm);
  app.footer(kServeNotes);
}

/// Unlike a flag, a variable is hidden from other users. CLI11's `envname` would treat an empty one as unset.
void take_api_key_from_environment(server::ServerOptions& server) {
  const char* key = std::getenv("CLEAVE_API_KEY");
  if (key == nullptr || server.api_key) return;
  if (*key == '\0') throw CLI::ValidationError("CLEAVE_API_KEY is empty; set it to a key, or unset it");
  server.api_key = key;
}

/// In `serve --served-model-name NAME MODEL`, the list of names has taken the model too.
void take_model_from_names(Arguments& arguments) {
  std::vector<std::string>& names = arguments.served_model_names;
  if (arguments.model || names.size() < 2) return;
  arguments.model = names.back();
  names.pop_back();
}

/// For `generate` and `chat`.
void add_reply_flags(CLI::App& app, Arguments& arguments) {
  ReplyOptions& reply = arguments.reply;
  add_cluster_flags(app, arguments);
  app.option_defaults()->group("Replies");
  add_number(app, "--max-tokens", reply.max_tokens, 1, kMaxTokens, "The limit on a reply's tokens.")
      ->default_str("the rest of the context");
  add_number(app, "--temperature", reply.temperature, 0, core::kMaxTemperature,
             "The sampling temperature. 0 is greedy.")
      ->default_str("the model's");
  app.add_option("--seed", reply.seed, "Makes sampling repeatable.")->default_str("random");
  app.add_option("--system-prompt", reply.system_prompt, "A system message to start with.");
  app.add_option("--reasoning-effort", reply.reasoning_effort,
                 "How hard the model thinks: `none`, `low`, `high` or `max`.")
      ->default_str("the model's");
  add_chat_template_flag(app, arguments);
}

void add_plan_flags(CLI::App& app, Arguments& arguments, compat::VllmOptions& vllm) {
  planning::Question& question = arguments.plan;
  planning::Network& network = question.network;
  add_cluster_flags(app, arguments);
  require_model(app);
  add_vllm_flags(app, vllm);
  app.option_defaults()->group("Planning");
  add_number(app, "--context", question.workload.context, 1, kMaxTokens,
             "Tokens in a sequence, up to `--max-model-len`.");
  add_number(
      app, "--concurrency", question.workload.sequences, 1, 65536,
      "Sequences at once in each replica, up to `--max-num-seqs`. Replicas that the plan adds divide them.");
  add_choice(app, "--favour,--favor", question.favour,
             {{"one", planning::Favour::one_stream}, {"many", planning::Favour::many_streams}},
             "Chooses the layout that decodes one stream fastest, or `--concurrency` streams.");
  add_parsed(
      app, "--memory-bandwidth", "SIZE", "What a machine reads from memory in a second.",
      [&](const std::string& text) { question.usual_cpu.bytes_per_second = planning::parse_bandwidth(text); })
      ->default_str("100GB");
  add_number(app, "--tflops", question.usual_cpu.teraflops, 1e-6, 1e9,
             "A machine's arithmetic on the model's types, in 10^12 operations a second.");
  // CLI11 applies flags in the order of their declaration, so the two above are known here.
  add_parsed(app, "--machines", "MACHINE,...",
             "Each machine's memory, and any figures of its own, as in `2x64G,256G:bandwidth=200GB:gpu=24G`. "
             "The layout is chosen to suit them.",
             [&](const std::string& text) {
               for (const std::string& entry : CLI::detail::split(text, ',')) {
                 std::ranges::copy(planning::parse_machines(entry, question.usual_cpu),
                                   std::back_inserter(question.machines));
                 if (question.machines.size() > protocol::kMaxRanksPerRole)
                   throw Error("there may be at most {}", protocol::kMaxRanksPerRole);
               }
             })
      ->excludes("--ffn-ranks", "--expert-memory", "--additional-config");
  add_parsed(app, "--link-bandwidth", "SIZE",
             "What a machine's network carries each way in a second, in bytes or bits.",
             [&](const std::string& text) { network.bytes_per_second = planning::parse_bandwidth(text); })
      ->default_str("10Gbit");
  add_number(app, "--link-latency", network.round_trip_microseconds, 0, 1e9,
             "Microseconds for a round trip between machines.");
  add_number(app, "--link-overhead", network.send_microseconds, 0, 1e9,
             "Microseconds that a rank spends on sending a message.");
  add_json_flag(app, arguments.as_json);
}

void note_fixed_layout(const CLI::App& plan, Arguments& arguments) {
  const planning::ClusterOptions& cluster = arguments.cluster;
  planning::Question& question = arguments.plan;
  question.fixes_replicas = was_given(plan, "--data-parallel-size") || cluster.replicas > 1;
  question.fixes_shards =
      was_given(plan, "--tensor-parallel-size") || cluster.settings.tensor_parallel_size > 1;
  question.fixes_devices = was_given(plan, "--device") || was_given(plan, "--ffn-device");
}

void apply_vllm_flags(const CLI::App& command, const compat::VllmOptions& vllm, Arguments& arguments) {
  try {
    compat::apply_vllm_options(
        vllm, [&](const std::string& flag) { return was_given(command, flag); }, arguments.cluster);
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
  arguments.server.seed = vllm.seed;
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  compat::VllmOptions vllm;
  CLI::App app("Serves mixture-of-experts language models, with attention and experts in separate processes.",
               "cleave");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", "cleave " CLEAVE_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);

  CLI::App& serve = add_command(app, "serve", Command::serve, "Serve the OpenAI-compatible API", arguments);
  add_serve_flags(serve, arguments, vllm);
  CLI::App& generate = add_command(app, "generate", Command::generate, "Print one reply", arguments);
  generate.add_option("--prompt", arguments.prompt, "The user's message.")->required();
  add_reply_flags(generate, arguments);
  CLI::App& chat = add_command(app, "chat", Command::chat, "Talk to the model in the terminal", arguments);
  add_reply_flags(chat, arguments);
  CLI::App& plan =
      add_command(app, "plan", Command::plan, "Estimate memory and speed from the config", arguments);
  add_plan_flags(plan, arguments, vllm);

  CLI::App& bench = *app.add_subcommand("bench", "Measure speed and memory")->require_subcommand(1);
  add_bench_model_flags(
      add_command(bench, "model", Command::bench_model, "Time prefill and decode", arguments), arguments);
  add_bench_exchange_flags(
      add_command(bench, "exchange", Command::bench_exchange, "Time dispatch and combine", arguments),
      arguments);
  add_bench_machine_flags(
      add_command(bench, "machine", Command::bench_machine, "Measure this machine, for plan", arguments),
      arguments);
  add_bench_link_flags(add_command(bench, "link", Command::bench_link,
                                   "Measure the link to another machine, for plan", arguments),
                       arguments);
  add_bench_serve_flags(add_command(bench, "serve", Command::bench_serve, "Load a running server", arguments),
                        arguments);

  // A host starts each rank with this command, which is internal and so hidden from the help.
  add_command(app, "rank", Command::rank, "", arguments)
      .group("")
      ->add_option("DESCRIPTORS", arguments.rank_descriptors)
      ->expected(2)
      ->required();
  app.footer(kExamples);  // last, or the commands would inherit it

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("a command");
    take_model_from_names(arguments);
    if (serve) take_api_key_from_environment(arguments.server);
    if (serve || plan) apply_vllm_flags(serve ? serve : plan, vllm, arguments);
    arguments.serve_flags = serve_flags_of(plan);
    note_fixed_layout(plan, arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::cerr << "error: " << describe_usage_error(app, error) << '\n';
    return 2;
  }
  return arguments;
}

}  // namespace cleave::cli
