#pragma once

#include <optional>
#include <string>

#include "ranks/rank.hpp"
#include "transport/mailbox.hpp"
#include "transport/tls_channel.hpp"
#include "transport/ucx.hpp"
#include "worker/rank_hardware.hpp"

namespace cleave::worker {

/// A rank process's Network: windows of shared memory, which the end that answers makes, TLS, UCX, and its
/// Fabric.
class ChannelFactory final : public ranks::Network {
 public:
  explicit ChannelFactory(const RankHardware& hardware);

  void listen(const std::string& ucx_ip) override;
  protocol::Endpoints endpoints() const override;
  std::shared_ptr<transport::Channel> open(const protocol::Connect& order) override;

 private:
  std::shared_ptr<transport::Channel> open_in_host_memory(const protocol::Connect& order);

  const RankHardware& hardware_;
  transport::Mailbox mailbox_;
  std::string ucx_ip_;
  std::optional<transport::UcxNetwork> ucx_;
  transport::TlsNetwork tls_;
};

}  // namespace cleave::worker
