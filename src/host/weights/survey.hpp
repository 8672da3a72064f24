#pragma once

#include <functional>
#include <set>

#include "host/weights/mirror.hpp"
#include "layers/weight_loader.hpp"

namespace cleave::host {

using Load = std::function<void(const layers::WeightLoader&)>;

/// Finds the pieces that `load` reads, by a dry run that samples each matrix's rows and holds no weights. It
/// may miss a few. Small tensors that are read outside a matrix come from `mirror`, as their values may
/// matter.
std::set<Piece> survey_pieces(const protocol::ModelSource& model, const checkpoint::Config& config,
                              Mirror& mirror, layers::Numerics numerics, const Load& load);

}  // namespace cleave::host
