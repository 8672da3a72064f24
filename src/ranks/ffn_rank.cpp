#include "ranks/ffn_rank.hpp"

#include <functional>
#include <utility>

namespace cleave::ranks {

FfnRank::FfnRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                 const protocol::ExpertConfig& config, int partition, double unit_cost, const RankIo& io)
    : Rank(io, device, architecture.shape().layers, config.placement),
      device_(device),
      shape_(architecture.shape()),
      placement_(config.placement),
      experts_(placement_, partition,
               std::bind_front(&Architecture::load_expert, &architecture,
                               layers::WeightLoader{checkpoint, device, config.numerics})),
      server_(placement_, partition, protocol::wire_format(config.numerics, shape_.hidden_size)),
      queue_(unit_cost, turn_size_of(shape_, 1, device).cost(/*is_brief=*/false)) {}

bool FfnRank::work() {
  while (std::optional<exchange::ExpertServer::Work> work = server_.dispatch_recv()) {
    queue_.add(++last_id_, work->peer.get(), work->item, shape_.layers[work->item.layer].expert_parameters);
    work_.emplace(last_id_, std::move(*work));
  }
  if (queue_.empty()) return false;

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
  profiler().record(span);
  if (queue_.empty()) device_.release_cores();
  for (const scheduler::ExpertQueue::ItemId id : unit.finished)
    exchange::ExpertServer::combine_send(work_.extract(id).mapped());
  return true;
}

}  // namespace cleave::ranks
