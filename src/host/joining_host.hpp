#pragma once

#include <list>

#include "host/host_agent.hpp"

namespace cleave::host {

/// A command that joins a front end: an agent for each of its roles, each on a thread of its own. When one
/// ends, the other leaves.
class JoiningHost {
 public:
  JoiningHost(const planning::ClusterOptions& options, const protocol::InstructionSets& instruction_sets,
              const ModelFinder::Locate& locate, const HostAgent::FindGpus& find_gpus);

  /// Returns when every agent has ended, and throws if one has failed.
  void serve();

  // For any thread. See HostAgent.
  bool may_have_ranks() const { return std::ranges::any_of(agents_, &HostAgent::may_have_ranks); }
  void leave() { std::ranges::for_each(agents_, &HostAgent::leave); }
  void stop() { std::ranges::for_each(agents_, &HostAgent::stop); }

 private:
  std::list<HostAgent> agents_;
};

}  // namespace cleave::host
