#include "ranks/ffn_rank.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

namespace cleave::ranks {

FfnRank::FfnRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                 const protocol::ExpertConfig& config, int partition, double unit_cost, const RankIo& io,
                 ExpertLoader* loader)
    : Rank(io, device, architecture.shape().layers, config.placement),
      device_(device),
      shape_(architecture.shape()),
      experts_(config.placement, partition,
               std::bind_front(&Architecture::load_expert, &architecture,
                               layers::WeightLoader{checkpoint, device, config.numerics}),
               loader),
      server_(std::bind_front(&ExpertStore::serves, &experts_),
              protocol::wire_format(config.numerics, shape_.hidden_size)),
      queue_(unit_cost, turn_size_of(shape_, 1, device).cost(/*is_brief=*/false)) {}

void FfnRank::report_loaded(const protocol::Loaded& loaded) { Rank::report_loaded(loaded_ = loaded); }

void FfnRank::enqueue(protocol::Command command) {
  if (auto* place = std::get_if<protocol::Place>(&command); place != nullptr && !owes_loaded_)
    return experts_.follow(std::move(place->placement));
  auto* assignment = std::get_if<protocol::Assignment>(&command);
  if (assignment == nullptr) throw Error("the front end sent a command out of turn");
  if (std::exchange(owes_loaded_, true)) answer_assignment();  // for a front end that has gone
  experts_.follow(std::move(assignment->placement), assignment->partition);
}

void FfnRank::answer_assignment() {
  protocol::Loaded loaded = loaded_;
  const Reads reads = experts_.later_reads();
  std::ranges::copy(reads.weights, std::back_inserter(loaded.weights));
  std::ranges::copy(reads.changed_shards, std::back_inserter(loaded.changed_shards));
  front_end().send(std::move(loaded));
}

bool FfnRank::follow_placement() {
  const auto is_in_use = [this](int layer) {
    const auto has_left = [&](const exchange::wire::Group& group) {
      return !experts_.serves(layer, group.expert);
    };
    return std::ranges::any_of(work_, [&](const auto& entry) {
      return entry.second.item.layer == layer && std::ranges::any_of(entry.second.item.groups, has_left);
    });
  };
  if (!experts_.advance(is_in_use)) return false;
  if (!experts_.is_settled()) return true;
  if (!std::exchange(owes_loaded_, false)) {
    front_end().send(
        protocol::Placed{experts_.version(), experts_.later_reads().weights, experts_.failure()});
  } else if (experts_.failure().empty()) {
    answer_assignment();
  } else {
    throw Error("{}", experts_.failure());
  }
  return true;
}

bool FfnRank::work() {
  const bool has_run = run_unit();
  return follow_placement() || has_run;
}

bool FfnRank::run_unit() {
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
