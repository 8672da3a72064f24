#include "cluster/rank_main.hpp"

#include <csignal>
#include <set>

#include <sys/prctl.h>

#include "base/host.hpp"
#include "base/numa.hpp"
#include "cluster/rank_links.hpp"
#include "models/registry.hpp"
#include "ranks/attention_rank.hpp"
#include "ranks/ffn_rank.hpp"

namespace cleave {
namespace {

std::unique_ptr<Rank> load_rank(FrontEndLink& front_end, Device& device, int threads, RankChannels channels) {
  const protocol::Assignment& assignment = front_end.assignment();
  const Settings& settings = assignment.settings;
  const Config config = settings.model.read_config();
  const auto architecture = read_architecture(config);
  const auto checkpoint = settings.model.open_checkpoint(config, ShardFiles::present);
  if (assignment.role == protocol::Role::ffn) {
    const double unit_cost = default_unit_cost(static_cast<int>(channels.exchange.size()), threads);
    return std::make_unique<FfnRank>(*architecture, *checkpoint, device, settings, assignment.index,
                                     std::move(channels.exchange), unit_cost);
  }
  return make_attention_rank(*architecture, *checkpoint, device, settings, front_end,
                             std::move(channels.exchange), assignment.index % settings.tensor_parallel_size,
                             std::move(channels.shards));
}

std::vector<std::string> transports_of(const Channels& channels) {
  std::set<std::string> names;
  for (const auto& channel : channels) names.emplace(channel->transport());
  return {names.begin(), names.end()};
}

}  // namespace

void run_rank(FileDescriptor link, const DeviceFactory& make_device) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // reaches even a rank that is stopped
  FrontEndLink front_end(std::move(link));
  // These outlast a failure, so that it is reported before any peer can miss us.
  RankChannels channels;
  std::unique_ptr<Device> device;
  std::unique_ptr<Rank> rank;
  try {
    const protocol::Assignment& assignment = front_end.assignment();
    if (assignment.numa_node) bind_to_numa_node(*assignment.numa_node);  // before any thread or memory
    const int threads = assignment.threads > 0 ? assignment.threads : usable_cores();
    channels = open_links(front_end);
    device = make_device(threads);
    rank = load_rank(front_end, *device, threads, channels);
    probe_links(front_end, channels.exchange);
    front_end.send(
        protocol::Ready{device->name(), threads, transports_of(channels.exchange), rank->cache_size()});
    channels = {};  // a link closes when the rank lets go of it
    while (true) {
      if (!rank->step()) front_end.wait(rank->channels());
    }
  } catch (const std::exception& error) {
    front_end.send(protocol::Failure{describe_failure(error)});
  }
}

}  // namespace cleave
