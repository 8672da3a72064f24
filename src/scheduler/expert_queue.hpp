#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "exchange/wire.hpp"
#include "placement/placement.hpp"

namespace cleave::scheduler {

/// Decides what an FFN rank runs next. It touches no tensor. Items (see wire::Item) are cut into units of
/// whole experts, so that a decode waits for one unit of a long prefill and not for all of it.
///
/// The item with the least left to do leads a unit, unless another has waited too long. Items of similar size
/// at the same layer are batched with it on the lead's experts, whose weights are then read once.
class ExpertQueue {
 public:
  using ItemId = std::int64_t;

  /// One item's routes to one expert, or some of them if they would fill several units.
  struct Piece {
    ItemId item = 0;
    int expert = 0;
    int first_route = 0;
    int routes = 0;
  };

  struct Unit {
    std::vector<Piece> pieces;  // of one layer, by rising expert
    std::vector<ItemId> finished;
  };

  /// Costs count multiply-adds. A unit ends with the expert that brings it to its limit. Large units are more
  /// efficient, so the limit grows from the least to the most while nothing comes that could have passed it.
  ExpertQueue(double min_unit_cost, double max_unit_cost);

  bool empty() const { return items_.empty(); }
  /// `peer` tells the senders apart.
  void add(ItemId id, const void* peer, const exchange::wire::Item& item, double expert_parameters);
  Unit take_unit();

 private:
  struct Item {
    ItemId id = 0;
    const void* peer = nullptr;
    StepKind step = StepKind::decode;
    int transfer = 0;
    int layer = 0;
    double expert_parameters = 0;
    std::vector<Piece> pieces;  // those still to run
    double whole_cost = 0;
    double cost_left = 0;
    double cost_waited = 0;  // of the units that have run since its last one

    double cost_of(const Piece& piece) const;
  };

  bool is_oldest_of_step(const Item& item) const;
  Item& choose_lead();
  bool batches_with(const Item& item, const Item& lead) const;

  double min_unit_cost_, max_unit_cost_;
  const void* last_peer_ = nullptr;
  /// What has run since the last item of another peer, or of a more urgent step.
  ByStepKind<double> calm_cost_;
  std::list<Item> items_;  // in order of arrival
};

}  // namespace cleave::scheduler
