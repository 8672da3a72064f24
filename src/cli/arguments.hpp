#pragma once

#include <optional>
#include <string>
#include <variant>

#include "cli/bench_exchange.hpp"
#include "cli/bench_model.hpp"
#include "cli/bench_serve.hpp"
#include "cli/conversation.hpp"
#include "cli/plan.hpp"
#include "planning/cluster_plan.hpp"
#include "server/api_server.hpp"

namespace cleave::cli {

enum class Command { serve, generate, chat, plan, bench_model, bench_exchange, bench_serve, rank };

struct Arguments {
  Command command = Command::serve;
  std::optional<std::string> model;  // without one, the quick-start model
  std::string revision = "main";
  std::optional<std::string> served_model_name;
  std::optional<std::string> chat_template_file;
  planning::ClusterOptions cluster;

  server::ServerOptions server;
  std::string prompt;
  ReplyOptions reply;
  PlanOptions plan;
  BenchOptions bench;
  ExchangeBenchOptions exchange_bench;
  ServeBenchOptions serve_bench;
  bool as_json = false;
  std::vector<int> rank_descriptors;
};

/// The arguments, or else an exit status: 0 after printing the help or the version, and 2 after an error.
std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv);

}  // namespace cleave::cli
