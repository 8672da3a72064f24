#include "cluster/local_ranks.hpp"

#include "transport/socket_pair.hpp"

namespace cleave {

LocalRanks::Process::Process(FileDescriptor our_socket, int its_socket)
    : link(std::move(our_socket)), child({"rank", std::to_string(its_socket)}, std::span(&its_socket, 1)) {}

void LocalRanks::start(const protocol::Assignment& assignment) {
  auto [our_socket, its_socket] = make_socket_pair();
  ranks_.try_emplace(assignment.id, std::move(our_socket), its_socket.number());
  send({assignment.id, protocol::encode(assignment)});
}

void LocalRanks::send(const protocol::Relay& command) {
  if (const auto rank = ranks_.find(command.rank); rank != ranks_.end())
    rank->second.link.queue(command.message);
}

std::vector<protocol::Relay> LocalRanks::receive() {
  std::vector<protocol::Relay> reports;
  for (auto& [id, rank] : ranks_) {
    while (std::optional<std::string> message = rank.link.receive())
      reports.push_back({id, std::move(*message)});
    if (!rank.link.is_closed()) continue;
    const protocol::Failure failure{
        fmt::format("its process (pid {}) {}", rank.child.pid(), rank.child.end())};
    reports.push_back({id, protocol::encode(failure)});
  }
  std::erase_if(ranks_, [](const auto& rank) { return rank.second.link.is_closed(); });
  return reports;
}

void LocalRanks::add_watches(std::vector<pollfd>& watched) const {
  for (const auto& [id, rank] : ranks_) watched.push_back(rank.link.watch());
}

}  // namespace cleave
