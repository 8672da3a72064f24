#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "bench/exchange_bench.hpp"
#include "bench/link_bench.hpp"
#include "bench/model_bench.hpp"
#include "bench/replay/run.hpp"
#include "cli/conversation.hpp"
#include "planning/cluster_plan.hpp"
#include "planning/forecast.hpp"
#include "server/api_server.hpp"

namespace cleave::cli {

enum class Command {
  serve,
  generate,
  chat,
  plan,
  bench_model,
  bench_exchange,
  bench_machine,
  bench_link,
  bench_serve,
  rank
};

/// The parsed command line. Each command reads only its own members.
struct Arguments {
  Command command = Command::serve;
  std::optional<std::string> model;  // without one, the quick-start model
  std::vector<std::string> served_model_names;
  std::optional<std::string> chat_template_file;
  planning::ClusterOptions cluster;

  server::ServerOptions server;
  std::string prompt;
  ReplyOptions reply;
  planning::Question plan;
  /// The flags of `plan` that `serve` has too, with their values, to repeat in the suggested commands.
  std::vector<std::pair<std::string, std::string>> serve_flags;
  bench::ModelBenchOptions model_bench;
  bench::ExchangeBenchOptions exchange_bench;
  bench::LinkBenchOptions link_bench;
  replay::RunOptions serve_bench;
  std::string json_file, html_file;  // for the reports of `bench serve`
  bool as_json = false;
  std::vector<int> rank_descriptors;
};

/// The arguments, or else an exit status: 0 after printing the help or the version, and 2 after an error.
std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv);

}  // namespace cleave::cli
