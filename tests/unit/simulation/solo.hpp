#pragma once

#include "simulation/scenario.hpp"

namespace cleave::simulation {

void append(GenerationUpdate& reply, const GenerationUpdate& update);

/// One request at a time, each prompt in one piece, on a rank that holds all the experts.
Replies serve_solo(const Scenario& scenario, const checkpoint::Checkpoint& checkpoint, Device& device);

}  // namespace cleave::simulation
