#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "exchange/placement.hpp"

namespace cleave {

/// The shares with which no FFN rank passes its `--expert-memory`. `limits` has one for each rank, and 0 is
/// no limit.
///
/// If every rank has a limit, the shares are in proportion to them. Otherwise they are equal but for the
/// ranks that this would overfill. Throws, naming the limits, if the experts cannot fit.
Shares shares_within(std::span<const std::int64_t> limits, const std::vector<ExpertLayer>& layers,
                     const ExpertBytes& bytes, bool shared_on_ffn);

}  // namespace cleave
