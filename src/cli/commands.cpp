#include "cli/commands.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/host.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/locate.hpp"
#include "cli/hardware.hpp"
#include "cli/interrupts.hpp"
#include "cli/preflight.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/backend.hpp"
#include "host/fingerprint.hpp"
#include "host/host_agent.hpp"
#include "host/secrets.hpp"
#include "text/grammar/builder.hpp"
#include "worker/rank_main.hpp"

namespace cleave::cli {
namespace {

struct Launch {
  planning::ClusterPlan plan;
  server::ServedModel model;
};

hub::ModelLocation locate(const Arguments& arguments, const hub::LocateOptions& options) {
  return arguments.model ? hub::locate_model(*arguments.model, options)
                         : hub::locate_quick_start_model(options);
}

/// Everything that can be found and checked before a rank starts.
Launch prepare(const Arguments& arguments) {
  cpu::choose_instruction_set();  // a bad CLEAVE_ISA should not cost a download
  planning::ClusterOptions options = arguments.cluster;
  options.revision = arguments.revision;
  if (options.listens()) host::cluster_token(options.rendezvous());  // nor should a missing token
  options.gpus = gpus_for(options);
  protocol::ModelSource& source = options.settings.model;
  const hub::ModelLocation location = locate(arguments, {.revision = arguments.revision,
                                                         .need_weights = !source.dummy_weights,
                                                         .before_weights = [&](const auto& folder) {
                                                           check_before_download(arguments, options, folder);
                                                         }});
  source.folder = location.folder;

  if (arguments.command == Command::bench_model)
    options.settings.prefix_caching = false;  // its prompts never repeat
  const checkpoint::Config config = source.read_config();
  Launch launch{planning::plan_cluster(options, config, available_memory_bytes()), {location.name}};
  host::pin_files(launch.plan.settings.model, config);
  if (arguments.command != Command::bench_model) {
    launch.model =
        server::load_served_model(arguments.served_model_name.value_or(location.name), location.folder,
                                  config.json(), arguments.chat_template_file, !source.dummy_weights);
  }
  if (arguments.command == Command::serve && launch.model.tokenizer) {
    launch.plan.settings.token_bytes =
        grammar::ordinary_token_bytes(*launch.model.tokenizer, launch.plan.shape.vocab_size);
  }
  return launch;
}

/// False if the cluster was stopped first.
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

void print_invitation(const std::string& url, const server::ServedModel& model, bool needs_key) {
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

/// Such a signal lets the running work finish.
bool is_polite(int signal, bool is_first) { return is_first && signal == SIGTERM; }

void serve(const Arguments& arguments, const Launch& launch) {
  host::Cluster cluster(launch.plan, instruction_sets_here());
  std::atomic<bool> is_hurried = false;
  const InterruptWatcher interrupts([&](int signal, bool is_first) {
    is_hurried = !is_polite(signal, is_first);
    is_hurried ? cluster.stop() : cluster.drain();
  });
  server::ApiServer server(arguments.server, launch.model,
                           cluster);  // a busy port fails before the long load
  if (!load(cluster, launch.model.name)) return;
  print_invitation(server.url(), launch.model, arguments.server.needs_key());
  cluster.wait_until_stopped();
  server.drain(is_hurried);
}

/// Runs `use` on a ready cluster. An interrupt ends the ranks and then the process, wherever `use` is.
void with_cluster(const Launch& launch, const std::function<void(host::Cluster&)>& use) {
  host::Cluster cluster(launch.plan, instruction_sets_here());
  const InterruptWatcher interrupts([&](int signal, bool /*is_first*/) {
    cluster.stop();
    die_of(signal);
  });
  if (load(cluster, launch.model.name)) use(cluster);
}

/// Lends ranks to a front end elsewhere, until it stops or we are interrupted.
void join_front_end(const Arguments& arguments) {
  const auto locate_folder = [&](const std::string& revision, bool need_weights) {
    const bool has_revision = arguments.revision != hub::LocateOptions{}.revision;
    return locate(arguments, {has_revision ? arguments.revision : revision, need_weights}).folder.string();
  };
  host::HostAgent agent(arguments.cluster, instruction_sets_here(), locate_folder, cuda::survey_gpus);
  const InterruptWatcher interrupts([&](int signal, bool is_first) {
    if (!agent.may_have_ranks()) std::_Exit(EXIT_SUCCESS);  // from the midst of a download, too
    is_polite(signal, is_first) ? agent.leave() : agent.stop();
  });
  // A wrong MODEL should not wait for the front end; but whether weights are needed is for it to say.
  checkpoint::Config::read(locate(arguments, {arguments.revision, /*need_weights=*/false}).folder, "");
  agent.serve();
}

}  // namespace

int run_command(const Arguments& arguments) {
  if (arguments.command == Command::rank) {
    worker::run_rank(FileDescriptor(arguments.rank_descriptors[0]),
                     FileDescriptor(arguments.rank_descriptors[1]), open_hardware);
    return EXIT_FAILURE;
  }

  if (arguments.command == Command::bench_exchange) {
    bench_exchange(arguments.exchange_bench, arguments.as_json);
    return EXIT_SUCCESS;
  }

  if (arguments.cluster.joins()) {
    join_front_end(arguments);
    return EXIT_SUCCESS;
  }

  const Launch launch = prepare(arguments);
  const server::ServedModel& model = launch.model;
  if (arguments.command == Command::serve) {
    serve(arguments, launch);
  } else if (arguments.command == Command::bench_model) {
    with_cluster(launch, [&](host::Cluster& cluster) {
      bench_model(cluster, model.name, arguments.bench, arguments.as_json);
    });
  } else {
    check_reply_options(model, arguments.reply);
    with_cluster(launch, [&](host::Cluster& cluster) {
      if (arguments.command == Command::chat) return chat_in_terminal(cluster, model, arguments.reply);
      generate_reply(cluster, model, arguments.prompt, arguments.reply);
    });
  }
  return EXIT_SUCCESS;
}

}  // namespace cleave::cli
