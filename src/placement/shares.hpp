#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/placement.hpp"

namespace cleave::placement {

/// A placement whose shares keep each FFN rank within its `--expert-memory`. `limits` has one for each rank,
/// and 0 is no limit.
///
/// If every rank has a limit, the shares are in proportion to them. Otherwise they are equal but for the
/// ranks that this would overfill. With several copies, they also keep an expert's holders on different
/// machines, if the limits allow. Throws, naming the limits, if the experts cannot fit.
Placement place_within(std::span<const std::int64_t> limits, const std::vector<ExpertLayer>& layers,
                       const ExpertBytes& bytes, PlacementOptions options);

}  // namespace cleave::placement
