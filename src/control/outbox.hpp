#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "control/membership.hpp"

namespace cleave::control {

/// The coordinator's outgoing messages to hosts, its own among them. Its caller sends them.
class Outbox {
 public:
  struct Envelope {
    HostId host = kOwnHost;
    std::optional<protocol::HostMessage> message;  // none closes the connection
  };

  void send(HostId host, protocol::HostMessage message) { envelopes_.push_back({host, std::move(message)}); }
  void hang_up(HostId host) { envelopes_.push_back({host}); }
  void command(const RankSlot& slot, const protocol::Command& command) {
    if (slot.host && slot.is_running()) send(*slot.host, protocol::Relay{slot.id, protocol::encode(command)});
  }

  std::vector<Envelope> take() { return std::exchange(envelopes_, {}); }

 private:
  std::vector<Envelope> envelopes_;
};

}  // namespace cleave::control
