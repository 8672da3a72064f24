#include "worker/rank_main.hpp"

#include <csignal>
#include <numeric>

#include <fmt/format.h>
#include <sys/prctl.h>

#include "base/log.hpp"
#include "base/numa.hpp"
#include "host/death_watch.hpp"
#include "ranks/attention_rank.hpp"
#include "ranks/ffn_rank.hpp"
#include "worker/background_loader.hpp"
#include "worker/channel_factory.hpp"
#include "worker/expert_swapper.hpp"
#include "worker/front_end_link.hpp"

namespace cleave::worker {
namespace {

void log_residents(const protocol::Assignment& assignment, const models::Architecture& architecture) {
  const protocol::Settings& settings = assignment.settings;
  if (settings.resident_slots.empty()) return;
  int experts = 0;
  for (const placement::ExpertLayer& layer : architecture.shape().layers)
    experts += layer.stays_on_attention ? 0 : layer.experts;
  log::info("attention rank {} keeps {} of {} experts resident on its GPU; --gpu-expert-memory sets that",
            assignment.id - settings.ffn_ranks,
            std::reduce(settings.resident_slots.begin(), settings.resident_slots.end()), experts);
}

void log_numa_nodes(const protocol::Assignment& assignment) {
  if (assignment.numa_nodes.empty()) return;
  std::vector<std::string> nodes;
  nodes.reserve(assignment.numa_nodes.size());
  for (const NumaNode& node : assignment.numa_nodes)
    nodes.push_back(fmt::format("{} on node {}", node.cores, node.index));
  const bool is_ffn = assignment.role == protocol::Role::ffn;
  log::info("{} binds its threads, and their share of each weight, to NUMA nodes: {}",
            is_ffn ? fmt::format("the FFN rank of partition {}", assignment.partition)
                   : fmt::format("attention rank {}", assignment.id - assignment.settings.ffn_ranks),
            fmt::join(nodes, ", "));
}

/// Builds the rank, and reports to the front end what it has loaded.
std::unique_ptr<ranks::Rank> load_rank(const protocol::Assignment& assignment, const OpenModel& model,
                                       Device& device, const ranks::RankIo& io, ranks::ExpertLoader* loader) {
  const protocol::Settings& settings = assignment.settings;
  std::unique_ptr<ranks::Rank> rank;
  device.pack_together([&] {
    if (assignment.role == protocol::Role::ffn) {
      rank = std::make_unique<ranks::FfnRank>(
          model.architecture(), model.checkpoint(), device, assignment.expert_config(), assignment.partition,
          assignment.device.gpu ? ranks::kGpuUnitCost : ranks::default_unit_cost(assignment.threads), io,
          loader);
    } else {
      rank = ranks::make_attention_rank(model.architecture(), model.checkpoint(), device, assignment, io);
    }
  });

  auto [weights, changed_shards] = take_reads(model, settings.model);
  log_residents(assignment, model.architecture());
  rank->report_loaded({device.name(), assignment.threads, rank->cache_size(), settings.model.path,
                       std::move(weights), std::move(changed_shards), assignment.numa_nodes});
  return rank;
}

}  // namespace

void run_rank(FileDescriptor link, const FileDescriptor& death_watch_file,
              const HardwareFactory& open_hardware) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // reaches even a rank that is stopped
  host::DeathWatch::lock_in_child(death_watch_file);
  FrontEndLink front_end(std::move(link));
  // Declared outside the try, so that a failure is reported before any peer sees our links close.
  RankHardware hardware;
  std::optional<ChannelFactory> channel_factory;
  std::unique_ptr<BackgroundLoader> loader;
  std::unique_ptr<ranks::Rank> rank;
  try {
    protocol::Assignment assignment = front_end.take_assignment();
    ::prctl(PR_SET_NAME, assignment.role == protocol::Role::ffn ? "cleave-ffn" : "cleave-attn");  // for top
    log_numa_nodes(assignment);
    const auto wake = [&] { front_end.wake(); };
    if (assignment.role == protocol::Role::ffn && !assignment.device.gpu)
      loader = std::make_unique<BackgroundLoader>(assignment, open_hardware, wake);
    hardware = open_hardware(assignment);
    ranks::Network& network = channel_factory.emplace(hardware);
    if (!assignment.ucx_ip.empty()) network.listen(assignment.ucx_ip);
    front_end.send(network.endpoints());
    if (hardware.fabric)
      hardware.fabric->join([&](const std::string& cause) { front_end.send(protocol::Failure{cause}); });
    OpenModel model(assignment.settings);
    model.fetch(assignment);
    rank = load_rank(assignment, model, *hardware.device,
                     {.front_end = front_end, .network = network, .wake = wake}, loader.get());
    ExpertSwapper swapper(std::move(model), assignment.settings, *rank, *hardware.device, front_end);
    while (true) {
      const bool has_worked = rank->step();
      if (!swapper.step() && !has_worked) front_end.wait(*rank);
    }
  } catch (const std::exception& error) {
    front_end.send(protocol::Failure{describe_failure(error)});
  }
}

}  // namespace cleave::worker
