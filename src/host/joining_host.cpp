#include "host/joining_host.hpp"

#include <future>

namespace cleave::host {

JoiningHost::JoiningHost(const planning::ClusterOptions& options,
                         const protocol::InstructionSets& instruction_sets, const ModelFinder::Locate& locate,
                         const HostAgent::FindGpus& find_gpus) {
  if (options.local_ranks != 0) agents_.emplace_back(options, instruction_sets, locate, find_gpus);
  if (options.local_ffn_ranks == 0 || options.role == planning::HostRole::ffn) {
    if (agents_.empty()) throw Error("--local-ranks is 0, which leaves this command nothing to do");
    return;
  }
  planning::ClusterOptions ffn = options;
  ffn.role = planning::HostRole::ffn;
  ffn.local_ranks = options.local_ffn_ranks;
  agents_.emplace_back(ffn, instruction_sets, locate, find_gpus);
}

void JoiningHost::serve() {
  std::vector<std::future<void>> ends;
  ends.reserve(agents_.size());
  for (HostAgent& agent : agents_) {
    ends.push_back(std::async(std::launch::async, [this, &agent] {
      try {
        agent.serve();
      } catch (...) {
        leave();
        throw;
      }
      leave();
    }));
  }
  for (std::future<void>& end : ends) end.get();
}

}  // namespace cleave::host
