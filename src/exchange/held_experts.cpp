#include "exchange/held_experts.hpp"

#include "base/log.hpp"
#include "base/timing.hpp"

namespace cleave::exchange {

HeldExperts::HeldExperts(const placement::Placement& placement, int holder,
                         const std::function<Expert(int, int)>& load, std::span<const int> resident_slots) {
  constexpr std::chrono::seconds kBetweenReports{30};
  Clock::time_point reported = Clock::now();
  for (int layer = 0; layer < placement.layers(); ++layer) {
    if (Clock::now() - reported > kBetweenReports) {
      log::info("loaded the experts of {} of {} layers", layer, placement.layers());
      reported = Clock::now();
    }
    std::vector<Expert>& experts = layers_.emplace_back(placement.originals(layer));
    const int residents = layer < std::ssize(resident_slots) ? resident_slots[layer] : 0;
    for (int expert = 0; expert < std::ssize(experts); ++expert) {
      if (expert < residents || placement.holds(holder, layer, expert)) experts[expert] = load(layer, expert);
    }
  }
}

}  // namespace cleave::exchange
