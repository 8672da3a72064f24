#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "placement/placement.hpp"

// How a placement changes while the cluster serves.
namespace cleave::placement {

/// An expert partition's part in a move.
struct Party {
  bool leaves = false;          // it is to hand over all its experts
  bool is_new = false;          // it is to take a share
  bool may_give = false;        // to a new one
  bool may_take = false;        // from one that leaves; a new one must
  int machine = 0;              // copies of an expert are kept on different ones
  std::string kernels;          // an expert moves only between the same, so that no bit changes
  std::int64_t room_bytes = 0;  // beside the experts that it has

  bool operator==(const Party&) const = default;
};

/// The next version of a placement, with a party for each partition. A partition that leaves is emptied if
/// the others have room for all its experts, and otherwise keeps them all. A new one takes an equal share of
/// each layer, or as much as it has room for. No other expert moves, and each keeps its number of copies.
Placement move_experts(const Placement& placement, const ExpertBytes& bytes, std::span<const Party> parties);

/// The same experts and version, with one more partition, which is empty.
Placement with_new_partition(const Placement& placement);

/// Each holder has its experts of both.
Placement union_of(const Placement& first, const Placement& second, int version);

}  // namespace cleave::placement
