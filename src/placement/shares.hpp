#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/placement.hpp"

namespace cleave::placement {

/// The shares for `options` with which no FFN rank passes its `--expert-memory`. `limits` has one for each
/// rank, and 0 is no limit.
///
/// If every rank has a limit, the shares are in proportion to them. Otherwise they are equal but for the
/// ranks that this would overfill. With replicas, they also keep an expert's holders on different machines,
/// if the limits allow. Throws, naming the limits, if the experts cannot fit.
Shares shares_within(std::span<const std::int64_t> limits, const std::vector<ExpertLayer>& layers,
                     const ExpertBytes& bytes, PlacementOptions options);

}  // namespace cleave::placement
