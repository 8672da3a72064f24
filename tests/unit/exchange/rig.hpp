#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "exchange/expert_client.hpp"
#include "exchange/expert_server.hpp"
#include "exchange/reference.hpp"

namespace cleave::exchange {

struct RigShape {
  wire::Format format;
  int experts = 8;
  int slot_routes = 4096;  // what a slot of a window must hold
  int attention_ranks = 2;
  int ffn_ranks = 2;
  int expert_copies = 1;
  bool has_shared_expert = false;  // on the FFN ranks
};

/// Clients and servers over real windows, all driven from one thread, with fake experts.
class Rig {
 public:
  static constexpr int kLayers = 3;
  static constexpr int kThreads = 3;

  struct Outcome {
    std::string mismatches;  // with the reference, one on each line
    std::vector<int> items;  // that each FFN rank got
  };

  explicit Rig(RigShape shape, std::uint64_t seed = 0);

  Device& device() { return *device_; }
  ExpertClient& client(int rank) { return *clients_[rank]; }
  ExpertServer& server(int rank) { return *servers_[rank]; }
  /// Null once that end has let go of it.
  std::shared_ptr<transport::Link> clients_end(int client, int server) {
    return clients_ends_[client][server].lock();
  }
  std::shared_ptr<transport::Link> servers_end(int server, int client) {
    return servers_ends_[server][client].lock();
  }
  void connect(int client, int server);
  void end_client(int rank) { clients_[rank].reset(); }
  void end_server(int rank) { servers_[rank].reset(); }

  /// Exchanges all the batches at once. Items are answered late, and in a random order. Every expert must
  /// have one holder.
  Outcome exchange(const std::vector<reference::Batch>& batches);
  /// Answers what has reached one FFN rank, and returns the expert of each route.
  std::vector<int> serve(int rank);

 private:
  /// A batch under way.
  struct Flight {
    const reference::Batch* batch = nullptr;
    std::vector<float> out;
    Transfer transfer;
    std::vector<std::vector<int>> tokens_due;  // at each FFN rank
  };

  Flight start(const reference::Batch& batch) const;
  std::vector<int> holder_of_expert(int layer) const;
  void receive(int rank);
  void check_and_compute(const ExpertServer::Work& work, int rank, Flight& flight);
  bool answer_some();

  RigShape shape_;
  std::mt19937_64 random_;
  std::unique_ptr<Device> device_;
  placement::Placement placement_;
  HeldExperts no_experts_;
  std::vector<std::unique_ptr<ExpertClient>> clients_;
  std::vector<std::unique_ptr<ExpertServer>> servers_;
  std::vector<std::vector<std::weak_ptr<transport::Link>>> clients_ends_, servers_ends_;

  std::vector<Flight> flights_;
  std::vector<ExpertServer::Work> unanswered_;
  Outcome outcome_;
};

}  // namespace cleave::exchange
