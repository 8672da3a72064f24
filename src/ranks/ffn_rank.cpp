#include "ranks/ffn_rank.hpp"

#include <functional>
#include <limits>
#include <utility>

namespace cleave::ranks {

FfnRank::FfnRank(const models::Architecture& architecture, const checkpoint::Checkpoint& checkpoint,
                 Device& device, const protocol::Settings& settings, int holder, double unit_cost, RankIo io)
    : Rank(io, device, architecture.shape().layers),
      device_(device),
      shape_(architecture.shape()),
      placement_(settings.placement(shape_.layers)),
      experts_(placement_, holder,
               std::bind_front(&models::Architecture::load_expert, &architecture,
                               layers::WeightLoader{checkpoint, device, settings.numerics})),
      server_(placement_, holder, settings.wire_format(shape_.hidden_size)),
      unit_cost_(unit_cost),
      queue_(unit_cost) {}

bool FfnRank::work() {
  while (std::optional<exchange::ExpertServer::Work> work = server_.dispatch_recv()) {
    queue_.add(++last_id_, work->peer.get(), work->item, shape_.layers[work->item.layer].expert_parameters);
    work_.emplace(last_id_, std::move(*work));
  }
  if (queue_.empty()) return false;

  // A lone peer has nobody to keep waiting.
  queue_.set_unit_cost(server_.peers() > 1 ? unit_cost_ : std::numeric_limits<double>::infinity());
  const scheduler::ExpertQueue::Unit unit = queue_.take_unit();
  Span span{.kind = Span::Kind::experts, .start_microseconds = profiler().now()};
  std::vector<ExpertGroup> groups;
  for (const auto& [id, expert, first_route, routes] : unit.pieces) {
    const exchange::ExpertServer::Work& work = work_.at(id);
    groups.push_back({&experts_.at(work.item.layer, expert), work.rows,
                      std::span(work.row_of_route).subspan(first_route, routes),
                      work.results().slice_rows(first_route, routes)});
    span.layer = work.item.layer;
    span.rows += routes;
  }
  device_.experts(groups);
  device_.finish();
  profiler().note(span);
  if (queue_.empty()) device_.rest();
  for (const scheduler::ExpertQueue::ItemId id : unit.finished)
    exchange::ExpertServer::combine_send(work_.extract(id).mapped());
  return true;
}

}  // namespace cleave::ranks
