#include "scheduler/expert_queue.hpp"

#include <algorithm>
#include <utility>

namespace cleave::scheduler {
namespace {

// However many small items come, a large one gets a unit after this many of theirs.
constexpr double kPatienceUnits = 8;
// Batching a much larger item with the lead would delay the lead by more than the shared read saves.
constexpr double kMaxSizeRatio = 2;

}  // namespace

double ExpertQueue::Item::cost_of(const Piece& piece) const {
  return expert_parameters * std::max(piece.routes, placement::kMemoryBoundRows);
}

void ExpertQueue::add(ItemId id, const void* peer, const exchange::wire::Item& item,
                      double expert_parameters) {
  Item& added = items_.emplace_back(Item{id, peer, item.transfer, item.layer, expert_parameters});
  for (int first_route = 0; const auto& [expert, routes] : item.groups) {
    added.pieces.push_back({id, expert, first_route, routes});
    added.whole_cost += added.cost_of(added.pieces.back());
    first_route += routes;
  }
  added.cost_left = added.whole_cost;
}

// A peer's transfers are the micro-batches of its pipeline. Answering them together, or out of order, would
// leave that peer with nothing to do in the meantime.
bool ExpertQueue::is_oldest_of_peer(const Item& item) const {
  return std::ranges::none_of(items_, [&](const Item& other) {
    const auto gap = static_cast<int>(static_cast<unsigned>(item.transfer) - other.transfer);  // serials wrap
    return other.peer == item.peer && gap > 0;
  });
}

ExpertQueue::Item& ExpertQueue::choose_lead() {
  const auto urgency = [this](const Item& item) {
    if (!is_oldest_of_peer(item)) return std::pair(0, 0.0);
    const bool is_overdue = item.cost_waited >= kPatienceUnits * unit_cost_;
    return is_overdue ? std::pair(2, item.cost_waited) : std::pair(1, -item.cost_left);
  };
  return *std::ranges::max_element(items_, {}, urgency);
}

bool ExpertQueue::batches_with(const Item& item, const Item& lead) const {
  return item.layer == lead.layer && is_oldest_of_peer(item) &&
         item.whole_cost <= kMaxSizeRatio * lead.whole_cost;
}

ExpertQueue::Unit ExpertQueue::take_unit() {
  const Item& lead = choose_lead();
  std::vector<Item*> batched;
  for (Item& item : items_) {
    if (batches_with(item, lead)) batched.push_back(&item);
  }

  Unit unit;
  double cost = 0;
  while (!lead.pieces.empty() && cost < unit_cost_) {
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

  for (Item& item : items_) {
    const bool has_run = std::ranges::find(unit.pieces, item.id, &Piece::item) != unit.pieces.end();
    item.cost_waited = has_run || !is_oldest_of_peer(item) ? 0 : item.cost_waited + cost;
    if (item.pieces.empty()) unit.finished.push_back(item.id);
  }
  items_.remove_if([](const Item& item) { return item.pieces.empty(); });
  return unit;
}

}  // namespace cleave::scheduler
