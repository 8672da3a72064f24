#include "cli/commands.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "base/host.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/locate.hpp"
#include "cli/hardware.hpp"
#include "cli/interrupts.hpp"
#include "cli/preflight.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/backend.hpp"
#include "host/fingerprint.hpp"
#include "host/joining_host.hpp"
#include "host/secrets.hpp"
#include "text/grammar/builder.hpp"
#include "worker/rank_main.hpp"

namespace cleave::cli {
namespace {

/// What a command needs to start a cluster and talk to its model.
struct Launch {
  planning::ClusterPlan plan;
  core::ServedModel model;
};

hub::ModelLocation locate(const Arguments& arguments, const hub::LocateOptions& options) {
  return arguments.model ? hub::locate_model(*arguments.model, options)
                         : hub::locate_quick_start_model(options);
}

void prepare_disk_cache(const planning::ClusterOptions& options) {
  const protocol::Settings& settings = options.settings;
  if (!settings.disk_cache.is_on() || options.role == planning::HostRole::ffn) return;
  if (!settings.prefix_caching) throw Error("--prefix-cache-dir cannot go with --no-enable-prefix-caching");
  cache::DiskStore(settings.disk_cache).make_folder();
}

/// Finds or downloads the model, and checks all that can be checked before a rank starts.
Launch prepare(const Arguments& arguments) {
  planning::ClusterOptions options = arguments.cluster;
  // These throw for a bad CLEAVE_ISA, a missing token and a bad folder, which should not cost a download.
  cpu::choose_instruction_set();
  if (options.listens()) host::cluster_token(options.rendezvous());
  prepare_disk_cache(options);
  options.gpus = gpus_for(options);
  protocol::ModelSource& source = options.settings.model;
  const hub::ModelLocation location =
      locate(arguments,
             {.revision = options.revision,
              .need_weights = !source.dummy_weights,
              .before_weights = [&](const auto& path) { check_before_download(arguments, options, path); }});
  source.path = location.path;

  if (arguments.command == Command::bench_model) {
    options.settings.prefix_caching = false;  // its prompts never repeat
    options.settings.prefills_first = true;  // or a decode case's first sequences would run ahead of the rest
    // Replies to its random prompts may loop, and n-grams would then hide the speed of a step.
    options.settings.speculation.makes_drafts = options.is_speculation_given;
  }
  const checkpoint::Config config = source.read_config();
  Launch launch{planning::plan_cluster(options, config, available_memory_bytes()), {location.name}};
  host::pin_files(launch.plan.settings.model, config);
  const std::vector<std::string>& names = arguments.served_model_names;
  if (arguments.command != Command::bench_model) {
    launch.model =
        core::load_served_model(names.empty() ? location.name : names.front(), location.path, config.json(),
                                arguments.chat_template_file, !source.dummy_weights);
  }
  for (const std::string& name : names) {
    if (!launch.model.has_name(name)) launch.model.aliases.push_back(name);
  }
  if (arguments.command == Command::serve && launch.model.tokenizer) {
    launch.plan.settings.token_bytes =
        grammar::ordinary_token_bytes(*launch.model.tokenizer, launch.plan.shape.vocab_size);
  }
  return launch;
}

/// Starts the ranks and waits until they are ready. False if the cluster was stopped first.
bool load(host::Cluster& cluster, const std::string& model_name) {
  const planning::ClusterPlan& plan = cluster.plan();
  log::info("loading {}: {} of weights, on {} attention and {} FFN ranks", model_name,
            format_byte_size(plan.weight_bytes()), plan.attention_ranks(), plan.settings.ffn_ranks);
  cluster.start();
  if (!cluster.wait_until_ready()) return false;

  const protocol::CacheSize cache = cluster.cache_size();
  log::info("ready: {} kernels, a context of {} tokens, and a KV cache of up to {}",
            cluster.ranks().front().isa, cache.max_model_len, format_byte_size(cache.bytes()));
  if (plan.settings.max_model_len == 0 && cache.max_model_len < plan.shape.max_positions) {
    log::info("the model's full context of {} tokens needs more --kv-cache-memory", plan.shape.max_positions);
  }
  return true;
}

void print_example_request(const std::string& url, const core::ServedModel& model, bool needs_key) {
  const bool can_chat = model.tokenizer && model.chat_encoder;
  const char* prompt = model.tokenizer ? R"({"prompt": "Once upon a time"})"
                                       : R"({"prompt": [1, 2, 3], "return_token_ids": true})";
  fmt::print(
      "Serving {} at {}\nTry it:\n  curl {}/v1/{}completions -H 'Content-Type: application/json'{} -d '{}'\n",
      model.name, url, url, can_chat ? "chat/" : "", needs_key ? R"( -H "Authorization: Bearer $KEY")" : "",
      can_chat ? R"({"messages": [{"role": "user", "content": "Why is the sky blue?"}], "max_tokens": 100})"
               : prompt);
  static_cast<void>(std::fflush(stdout));
}

/// The first signal lets open requests finish if it is SIGTERM. Any other stops the ranks at once.
bool is_graceful(int signal, bool is_first) { return is_first && signal == SIGTERM; }

void serve(const Arguments& arguments) {
  const Launch launch = prepare(arguments);
  host::Cluster cluster(launch.plan, instruction_sets_here());
  std::atomic<bool> must_stop_now = false;
  const InterruptWatcher interrupts([&](int signal, bool is_first) {
    must_stop_now = !is_graceful(signal, is_first);
    if (must_stop_now) {
      cluster.stop();
    } else {
      cluster.drain();
    }
  });
  // The port opens first, so that a busy one fails before the long load.
  server::limit_malloc_retention();
  server::ApiServer server(arguments.server, launch.model, cluster);
  if (!load(cluster, launch.model.name)) return;
  print_example_request(server.url(), launch.model, arguments.server.needs_key());
  cluster.wait_until_stopped();
  server.drain(must_stop_now);
}

/// Runs `use` on a ready cluster. An interrupt ends the ranks and then the process, wherever `use` is.
void with_cluster(const Launch& launch, const std::function<void(host::Cluster&)>& use) {
  host::Cluster cluster(launch.plan, instruction_sets_here());
  const InterruptWatcher interrupts([&](int signal, bool /*is_first*/) {
    cluster.stop();
    die_of(signal);
  });
  if (!load(cluster, launch.model.name)) return;
  use(cluster);
  cluster.drain();  // which saves the prefix cache
  cluster.wait_until_stopped();
}

/// Lends ranks to a front end elsewhere, until it stops or we are interrupted.
void join_front_end(const Arguments& arguments) {
  host::ModelFinder::Locate locate_model;
  if (arguments.model) {
    locate_model = [&](hub::LocateOptions options) {
      if (arguments.cluster.revision != hub::LocateOptions{}.revision)
        options.revision = arguments.cluster.revision;
      return locate(arguments, options);
    };
  }
  prepare_disk_cache(arguments.cluster);
  host::JoiningHost agent(arguments.cluster, instruction_sets_here(), locate_model, cuda::survey_gpus);
  const InterruptWatcher interrupts([&](int signal, bool is_first) {
    if (!agent.may_have_ranks()) std::_Exit(EXIT_SUCCESS);  // even during a download
    if (is_graceful(signal, is_first)) {
      agent.leave();
    } else {
      agent.stop();
    }
  });
  // A wrong MODEL fails here, without waiting for the front end. Only that knows if weights are needed.
  if (locate_model) checkpoint::Config::read(locate_model({.need_weights = false}).path, "");
  agent.serve();
}

void bench_model(const Arguments& arguments) {
  const Launch launch = prepare(arguments);
  with_cluster(launch, [&](host::Cluster& cluster) {
    bench::run_model_bench(cluster, launch.model.name, arguments.model_bench, arguments.as_json);
  });
}

void generate_or_chat(const Arguments& arguments) {
  const Launch launch = prepare(arguments);
  check_reply_options(launch.model, arguments.reply);
  with_cluster(launch, [&](host::Cluster& cluster) {
    if (arguments.command == Command::chat) {
      chat_in_terminal(cluster, launch.model, arguments.reply);
    } else {
      generate_reply(cluster, launch.model, arguments.prompt, arguments.reply);
    }
  });
}

}  // namespace

int run_command(const Arguments& arguments) {
  try {
    if (arguments.command != Command::plan) check_layout_flags(arguments.cluster);
  } catch (const Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 2;  // as for any bad argument
  }
  switch (arguments.command) {
    case Command::serve:
      if (arguments.cluster.joins()) {
        join_front_end(arguments);
      } else {
        serve(arguments);
      }
      break;
    case Command::generate:
    case Command::chat: generate_or_chat(arguments); break;
    case Command::plan: print_plan(arguments); break;
    case Command::bench_model: bench_model(arguments); break;
    case Command::bench_exchange:
      bench::run_exchange_bench(arguments.exchange_bench, arguments.as_json);
      break;
    case Command::bench_machine: bench_machine(arguments); break;
    case Command::bench_link: bench_link(arguments); break;
    case Command::bench_serve: bench_serve(arguments); break;
    case Command::rank:
      worker::run_rank(FileDescriptor(arguments.rank_descriptors[0]),
                       FileDescriptor(arguments.rank_descriptors[1]), open_hardware);
      return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace cleave::cli
