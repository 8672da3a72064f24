#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/wakeup.hpp"
#include "host/host_link.hpp"
#include "host/local_ranks.hpp"
#include "host/rank_log.hpp"
#include "planning/cluster_plan.hpp"
#include "transport/mailbox.hpp"

namespace cleave::host {

/// A host that lends ranks to a front end elsewhere. It starts them when told, and passes their messages on.
/// If it loses the front end, it keeps its experts loaded and calls until that or another one answers.
class HostAgent {
 public:
  /// Finds or downloads this host's copy of the front end's model, and returns its folder.
  using Locate = std::function<std::string(const std::string& revision, bool need_weights)>;
  /// Throws if there is none.
  using FindGpus = std::function<std::vector<GpuFacts>()>;

  HostAgent(planning::ClusterOptions options, const protocol::InstructionSets& instruction_sets,
            Locate locate, FindGpus find_gpus);

  /// Returns when the front end stops or we are told to, and throws the cause of any other end.
  void serve();

  // For any thread.
  bool may_have_ranks() const { return may_have_ranks_; }
  /// Hands over the work first.
  void leave() { wish(Wish::leave); }
  void stop() { wish(Wish::stop); }

 private:
  enum class Wish { stay, leave, stop };

  void wish(Wish wish);
  /// False if we were told to go first.
  bool call_front_end();
  std::optional<protocol::Welcome> await_welcome();
  void make_offer(protocol::Welcome welcome);
  /// Returns why the front end was lost, or nothing if it is time to go.
  std::optional<std::string> attend();
  /// False once the front end has said farewell.
  bool obey(protocol::HostMessage& message);

  planning::ClusterOptions options_;
  Locate locate_;
  FindGpus find_gpus_;
  transport::tcp::Address address_;
  transport::Mailbox beacon_;
  protocol::HostFacts facts_;  // from before any rank took memory
  std::atomic<Wish> wish_ = Wish::stay;
  Wakeup wish_changed_;
  std::atomic<bool> may_have_ranks_ = false;

  std::unique_ptr<HostLink> link_;
  protocol::Welcome welcome_;
  protocol::Fingerprint fingerprint_;
  bool is_admitted_ = false;
  protocol::Admission admission_;  // the last
  RankLog rank_log_;
  LocalRanks ranks_;  // last, so that they are gone when we hang up
};

}  // namespace cleave::host
