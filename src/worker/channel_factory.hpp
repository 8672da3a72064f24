#pragma once

#include <optional>
#include <string>

#include "ranks/rank.hpp"
#include "transport/mailbox.hpp"
#include "transport/tls_channel.hpp"
#include "transport/ucx.hpp"
#include "worker/rank_hardware.hpp"

namespace cleave::worker {

/// Opens a rank process's channels, over shared memory, TLS, UCX or its Fabric. Of a link's two ends, the one
/// that is opened first creates the shared memory or listens.
class ChannelFactory final : public ranks::Network {
 public:
  explicit ChannelFactory(const RankHardware& hardware);

  void listen(const std::string& ucx_ip) override;
  protocol::Endpoints endpoints() const override;
  std::shared_ptr<transport::Channel> open(const protocol::Connect& command) override;

 private:
  std::shared_ptr<transport::Channel> open_in_host_memory(const protocol::Connect& command);

  const RankHardware& hardware_;
  transport::Mailbox mailbox_;
  std::string ucx_ip_;
  std::optional<transport::UcxNetwork> ucx_;
  transport::TlsNetwork tls_;
};

}  // namespace cleave::worker
