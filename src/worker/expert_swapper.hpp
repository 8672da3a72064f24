#pragma once

#include <optional>
#include <string_view>

#include "base/timing.hpp"
#include "worker/front_end_link.hpp"
#include "worker/open_model.hpp"

namespace cleave::worker {

/// Swaps a rank's cold resident experts for hot ones, one at a time and between steps.
///
/// An expert is read from the checkpoint, and used only after the front end has verified its hashes. After
/// any failure, swapping stops for good and the checkpoint is closed.
class ExpertSwapper {
 public:
  ExpertSwapper(OpenModel model, const protocol::Settings& settings, ranks::Rank& rank, Device& device,
                FrontEndLink& front_end);

  /// Call it after each of the rank's steps. Returns whether it did anything.
  bool step();

 private:
  struct PendingSwap {
    exchange::ResidentExperts::Swap swap;
    Expert weights;
  };

  bool load_next(OpenModel& model);
  bool finish_swap(PendingSwap& pending);
  void stop_swapping(std::string_view cause);

  std::optional<OpenModel> model_;  // while swaps are possible
  const protocol::Settings& settings_;
  ranks::Rank& rank_;
  Device& device_;
  FrontEndLink& front_end_;
  std::optional<PendingSwap> pending_;  // loaded, and awaiting the front end's check
  Clock::time_point last_busy_;
  Clock::time_point next_swap_;  // the earliest, unless the rank is idle
};

}  // namespace cleave::worker
