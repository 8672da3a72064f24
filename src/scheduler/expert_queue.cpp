#include "scheduler/expert_queue.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace cleave::scheduler {
namespace {

// However many small items come, a large one gets a unit after this many of theirs.
constexpr double kPatienceUnits = 8;
// Batching a much larger item with the lead would delay the lead by more than the shared read saves.
constexpr double kMaxSizeRatio = 2;

}  // namespace

double ExpertQueue::Item::cost_of(const Piece& piece) const {
  return placement::expert_cost(expert_parameters, piece.routes);
}

ExpertQueue::ExpertQueue(double min_unit_cost, double max_unit_cost)
    : min_unit_cost_(min_unit_cost), max_unit_cost_(std::max(min_unit_cost, max_unit_cost)) {
  for (const StepKind kind : kStepKinds) calm_cost_[kind] = std::numeric_limits<double>::infinity();
}

void ExpertQueue::add(ItemId id, const void* peer, const exchange::wire::Item& item,
                      double expert_parameters) {
  const bool is_new_peer = last_peer_ != nullptr && last_peer_ != peer;
  last_peer_ = peer;
  for (const StepKind kind : kStepKinds) {
    if (is_new_peer || kind > item.step) calm_cost_[kind] = 0;
  }

  Item& added = items_.emplace_back(Item{id, peer, item.step, item.transfer, item.layer, expert_parameters});
  for (int first_route = 0; const auto& [expert, routes] : item.groups) {
    for (const int end = first_route + routes; first_route < end; first_route += added.pieces.back().routes) {
      added.pieces.push_back(
          {id, expert, first_route,
           placement::routes_in_unit(expert_parameters, end - first_route, min_unit_cost_)});
      added.whole_cost += added.cost_of(added.pieces.back());
    }
  }
  added.cost_left = added.whole_cost;
}

// The transfers of one step are the micro-batches of its pipeline. Answering them together, or out of order,
// would leave that peer with nothing to do in the meantime.
bool ExpertQueue::is_oldest_of_step(const Item& item) const {
  return std::ranges::none_of(items_, [&](const Item& other) {
    const auto gap = static_cast<int>(static_cast<unsigned>(item.transfer) - other.transfer);  // serials wrap
    return other.peer == item.peer && other.step == item.step && gap > 0;
  });
}

ExpertQueue::Item& ExpertQueue::choose_lead() {
  const auto urgency = [this](const Item& item) {
    if (!is_oldest_of_step(item)) return std::pair(0, 0.0);
    const bool is_overdue = item.cost_waited >= kPatienceUnits * min_unit_cost_;
    return is_overdue ? std::pair(2, item.cost_waited) : std::pair(1, -item.cost_left);
  };
  return *std::ranges::max_element(items_, {}, urgency);
}

bool ExpertQueue::batches_with(const Item& item, const Item& lead) const {
  return item.layer == lead.layer && is_oldest_of_step(item) &&
         item.whole_cost <= kMaxSizeRatio * lead.whole_cost;
}

ExpertQueue::Unit ExpertQueue::take_unit() {
  const Item& lead = choose_lead();
  std::vector<Item*> batched;
  for (Item& item : items_) {
    if (batches_with(item, lead)) batched.push_back(&item);
  }

  // An urgent item then waits for at most half of the work that has run since the last one came.
  const double limit = std::clamp(calm_cost_[lead.step] / 2, min_unit_cost_, max_unit_cost_);
  Unit unit;
  double cost = 0;
  while (!lead.pieces.empty() && cost < limit) {
    const int expert = lead.pieces.front().expert;
    for (Item* item : batched) {
      const auto piece = std::ranges::lower_bound(item->pieces, expert, {}, &Piece::expert);
      if (piece == item->pieces.end() || piece->expert != expert) continue;
      cost += item->cost_of(*piece);
      item->cost_left -= item->cost_of(*piece);
      unit.pieces.push_back(*piece);
      item->pieces.erase(piece);
    }
  }

  for (const StepKind kind : kStepKinds) calm_cost_[kind] += cost;
  for (Item& item : items_) {
    const bool has_run = std::ranges::find(unit.pieces, item.id, &Piece::item) != unit.pieces.end();
    item.cost_waited = has_run || !is_oldest_of_step(item) ? 0 : item.cost_waited + cost;
    if (item.pieces.empty()) unit.finished.push_back(item.id);
  }
  items_.remove_if([](const Item& item) { return item.pieces.empty(); });
  return unit;
}

}  // namespace cleave::scheduler
