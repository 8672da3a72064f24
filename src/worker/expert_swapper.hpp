#pragma once

#include <optional>
#include <string_view>

#include "base/timing.hpp"
#include "worker/front_end_link.hpp"
#include "worker/open_model.hpp"

namespace cleave::worker {

/// Swaps a rank's cold resident experts for hot ones, one at a time and between steps.
///
/// An expert comes from the checkpoint, and is used only once the front end has found its hashes to be the
/// cluster's. After any failure the residents stay as they are, and the files are closed.
class ExpertSwapper {
 public:
  ExpertSwapper(OpenModel model, const protocol::Settings& settings, ranks::Rank& rank, Device& device,
                FrontEndLink& front_end);

  /// Call it after each of the rank's steps. Returns whether it did anything.
  bool step();

 private:
  struct Arrival {
    exchange::ResidentExperts::Swap swap;
    Expert weights;
  };

  bool load_next(OpenModel& model);
  bool settle(Arrival& arrival);
  void give_up(std::string_view cause);

  std::optional<OpenModel> model_;  // while swaps are possible
  const protocol::Settings& settings_;
  ranks::Rank& rank_;
  Device& device_;
  FrontEndLink& front_end_;
  std::optional<Arrival> arrival_;  // it awaits its verdict
  Clock::time_point last_busy_;
  Clock::time_point next_turn_;  // while the rank is busy
};

}  // namespace cleave::worker
