#pragma once

#include <cstdint>

#include "simulation/faults.hpp"

namespace cleave::simulation {

/// Runs the cluster, the traffic and the faults that `seed` picks, with the real coordinator and real ranks,
/// in this thread. Throws unless all comes to rest, with every page returned and every reply equal to that of
/// a colocated rank serving it alone, without drafts. It adds its faults to `strikes`. Unless it `may_vary`,
/// there are no drafts, and no replica spans hosts.
void simulate(std::uint64_t seed, Strikes& strikes, Bug bug = Bug::none, bool may_vary = true);

}  // namespace cleave::simulation
