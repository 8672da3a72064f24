#pragma once

#include <cstdint>

namespace cleave::simulation {

/// Runs the cluster and the traffic that `seed` picks, with real ranks, in this thread. Throws unless all
/// comes to rest, with every page returned and every reply equal to that of a colocated rank serving it
/// alone.
void simulate(std::uint64_t seed);

}  // namespace cleave::simulation
