#pragma once

#include <optional>
#include <string>

#include "cluster/rank_hardware.hpp"
#include "ranks/rank.hpp"
#include "transport/mailbox.hpp"
#include "transport/tls_channel.hpp"
#include "transport/ucx.hpp"

namespace cleave {

/// A rank process's Network: windows of shared memory, which the end that answers makes, TLS, UCX, and its
/// Fabric.
class Linker final : public Network {
 public:
  explicit Linker(const RankHardware& hardware);

  void listen(const std::string& ucx_ip) override;
  protocol::Whereabouts whereabouts() const override;
  std::shared_ptr<Channel> open(const protocol::Connect& order) override;

 private:
  std::shared_ptr<Channel> open_in_host_memory(const protocol::Connect& order);

  const RankHardware& hardware_;
  Mailbox mailbox_;
  std::string ucx_ip_;
  std::optional<UcxNetwork> ucx_;
  TlsNetwork tls_;
};

}  // namespace cleave
