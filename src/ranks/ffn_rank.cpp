#include "ranks/ffn_rank.hpp"

#include <functional>
#include <limits>
#include <utility>

namespace cleave {

FfnRank::FfnRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                 const Settings& settings, int index, Channels channels, double unit_cost)
    : device_(device),
      shape_(architecture.shape()),
      placement_(settings.placement(shape_.layers)),
      experts_(placement_, index,
               std::bind_front(&Architecture::load_expert, &architecture,
                               WeightLoader{checkpoint, device, settings.numerics})),
      server_(placement_, index, settings.wire_format(shape_.hidden_size), std::move(channels)),
      queue_(unit_cost) {}

bool FfnRank::step() {
  while (std::optional<ExpertServer::Work> work = server_.dispatch_recv()) {
    queue_.add(++last_id_, work->peer.get(), work->item, shape_.layers[work->item.layer].expert_parameters);
    work_.emplace(last_id_, std::move(*work));
  }
  if (queue_.empty()) return false;

  const ExpertQueue::Unit unit = queue_.take_unit();
  std::vector<ExpertGroup> groups;
  for (const auto& [id, expert, first_route, routes] : unit.pieces) {
    const ExpertServer::Work& work = work_.at(id);
    groups.push_back({&experts_.at(work.item.layer, expert), work.rows,
                      std::span(work.row_of_route).subspan(first_route, routes),
                      work.results().slice_rows(first_route, routes)});
  }
  device_.experts(groups);
  if (queue_.empty()) device_.rest();
  for (const ExpertQueue::ItemId id : unit.finished) ExpertServer::combine_send(work_.extract(id).mapped());
  return true;
}

double default_unit_cost(int attention_ranks, int threads) {
  return attention_ranks > 1 ? 0x1p29 * threads : std::numeric_limits<double>::infinity();
}

}  // namespace cleave
