#include "cluster/local_rank.hpp"

#include <algorithm>

#include "transport/socket_pair.hpp"

namespace cleave {
namespace {

std::unique_ptr<LocalRank> start_rank(const ClusterPlan& plan, protocol::Role role, int index,
                                      std::span<const WindowEnd> windows) {
  const bool is_ffn = role == protocol::Role::ffn;
  const int threads = is_ffn ? plan.ffn_threads : plan.attention_threads;
  protocol::Assignment assignment{role, index, threads, heartbeat_seconds(plan), plan.settings};
  auto [our_socket, its_socket] = make_socket_pair();
  std::vector<int> inherited = {its_socket.number()};
  for (const WindowEnd& window : windows) {
    assignment.windows.push_back({window.memory.number(), window.doorbell.number(), window.side});
    inherited.insert(inherited.end(), {window.memory.number(), window.doorbell.number()});
  }

  // make_unique would have to move the members.
  std::unique_ptr<LocalRank> rank(new LocalRank{is_ffn ? "ffn" : "attention",
                                                index,
                                                threads,
                                                MessageLink(std::move(our_socket)),
                                                {{"rank", std::to_string(its_socket.number())}, inherited}});
  rank->link.send(protocol::encode(assignment));
  return rank;
}

}  // namespace

double heartbeat_seconds(const ClusterOptions& options) {
  return std::min(options.rank_timeout_seconds / 8, 1.0);
}

std::vector<std::unique_ptr<LocalRank>> start_ranks(const ClusterPlan& plan) {
  std::vector<std::unique_ptr<LocalRank>> ranks;
  std::vector<std::vector<WindowEnd>> ends_of_replica(plan.replicas);
  for (int index = 0; index < plan.settings.ffn_ranks; ++index) {
    std::vector<WindowEnd> ffn_ends;
    for (std::vector<WindowEnd>& attention_ends : ends_of_replica) {
      auto [attention_end, ffn_end] = make_window(plan.window_bytes);
      attention_ends.push_back(std::move(attention_end));
      ffn_ends.push_back(std::move(ffn_end));
    }
    ranks.push_back(start_rank(plan, protocol::Role::ffn, index, ffn_ends));
  }
  for (int index = 0; index < plan.replicas; ++index) {
    ranks.push_back(start_rank(plan, protocol::Role::attention, index, ends_of_replica[index]));
  }
  return ranks;
}

}  // namespace cleave
