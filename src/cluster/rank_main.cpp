#include "cluster/rank_main.hpp"

#include <algorithm>
#include <csignal>

#include <sys/prctl.h>

#include "cluster/front_end_link.hpp"
#include "models/registry.hpp"
#include "ranks/attention_rank.hpp"
#include "ranks/ffn_rank.hpp"
#include "transport/shared_memory.hpp"

namespace cleave {
namespace {

std::unique_ptr<Rank> load_rank(FrontEndLink& front_end, Device& device) {
  const protocol::Assignment& assignment = front_end.assignment();
  const Settings& settings = assignment.settings;
  Channels channels;
  for (const auto& [memory, doorbell, side] : assignment.windows) {
    channels.push_back(open_window({FileDescriptor(memory), FileDescriptor(doorbell), side}));
  }
  const Config config = settings.model.read_config();
  const auto architecture = read_architecture(config);
  const auto checkpoint = settings.model.open_checkpoint(config);
  if (assignment.role == protocol::Role::ffn) {
    const double unit_cost = default_unit_cost(static_cast<int>(channels.size()), assignment.threads);
    return std::make_unique<FfnRank>(*architecture, *checkpoint, device, settings, assignment.index,
                                     std::move(channels), unit_cost);
  }
  return make_attention_rank(*architecture, *checkpoint, device, settings, front_end, std::move(channels), 0,
                             {});
}

protocol::Ready describe(const Rank& rank, const Device& device) {
  protocol::Ready ready{.device = device.name(), .cache = rank.cache_size()};
  for (const auto& channel : rank.channels()) {
    if (std::ranges::count(ready.transports, channel->transport()) == 0)
      ready.transports.emplace_back(channel->transport());
  }
  return ready;
}

}  // namespace

void run_rank(FileDescriptor link, const DeviceFactory& make_device) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // reaches even a rank that is stopped
  FrontEndLink front_end(std::move(link));
  try {
    const std::unique_ptr<Device> device = make_device(front_end.assignment().threads);
    const std::unique_ptr<Rank> rank = load_rank(front_end, *device);
    front_end.send(describe(*rank, *device));
    while (true) {
      if (!rank->step()) front_end.wait(rank->channels());
    }
  } catch (const std::exception& error) {
    front_end.send(protocol::Failure{describe_failure(error)});
  }
}

}  // namespace cleave
