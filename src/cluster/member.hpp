#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cluster/cluster_plan.hpp"
#include "cluster/host_link.hpp"
#include "cluster/local_ranks.hpp"
#include "transport/mailbox.hpp"

namespace cleave {

/// A host that lends ranks to a front end elsewhere. It starts them when told, and passes their messages on.
class Member {
 public:
  /// Finds or downloads this host's copy of the front end's model, and returns its folder.
  using Locate = std::function<std::string(const std::string& revision, bool need_weights)>;

  /// Returns once it has offered its ranks, for which it waits as long as --startup-timeout.
  Member(const ClusterOptions& options, const protocol::Kernels& kernels, const Locate& locate);

  /// Returns when the front end stops or `stop_descriptor` is readable, and throws the cause of any other
  /// end.
  void serve(int stop_descriptor);

 private:
  void call_front_end(const ClusterOptions& options);
  bool await_welcome();
  /// False once the front end has stopped.
  bool obey(protocol::HostMessage& message);

  tcp::Address address_;
  Mailbox beacon_;
  std::unique_ptr<HostLink> link_;
  protocol::Welcome welcome_;
  bool is_admitted_ = false;
  bool is_watched_ = false;  // heartbeats go both ways
  LocalRanks ranks_;         // last, so that they are gone when we hang up
};

}  // namespace cleave
