#pragma once

#include <atomic>
#include <future>
#include <list>
#include <memory>

#include "checkpoint/file_checkpoint.hpp"
#include "host/host_link.hpp"

namespace cleave::host {

/// The front end's copy of the model, for the hosts that join. It answers each connection's WeightRequests on
/// a thread of its own, so that neither the disk nor the network holds up the control loop.
class WeightServer {
 public:
  explicit WeightServer(const protocol::ModelSource& model);
  ~WeightServer() { is_stopping_ = true; }

  /// The checkpoint, or null if its files have changed since the start.
  const checkpoint::Checkpoint* own_copy() const;
  /// Takes over an authenticated connection, which has made its first request.
  void serve(std::unique_ptr<HostLink> link, protocol::WeightRequest first);
  /// A bad request gets a refusal. `bytes` become those of a piece, or empty. Safe on any thread.
  protocol::WeightReply answer(const protocol::WeightRequest& request, std::string& bytes) const;

 private:
  void converse(HostLink& link, const protocol::WeightRequest& first) const;
  checkpoint::TensorEntry find(const std::string& weights_id, const std::string& tensor) const;
  void read(const std::string& weights_id, const protocol::Piece& piece, std::string& bytes) const;
  void check_unchanged() const;

  protocol::ModelSource model_;
  std::unique_ptr<const checkpoint::Checkpoint> checkpoint_;
  // Deferred, as the digests take many reads, and no host may ever ask.
  std::shared_future<protocol::Outline> outline_;
  std::shared_future<std::string> weights_id_;
  std::atomic<bool> is_stopping_ = false;
  std::list<std::future<void>> connections_;  // declared last, as their threads use the other fields
};

}  // namespace cleave::host
