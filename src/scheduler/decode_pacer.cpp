#include "scheduler/decode_pacer.hpp"

#include <algorithm>

namespace cleave::scheduler {

// A step is charged the least of the recent times. The rest of its own was spent behind a prompt's experts or
// a lost rank, and so took nothing from the prompts.
void DecodePacer::record_step(double start, double end) {
  constexpr std::size_t kRecentSteps = 8;
  recent_seconds_.push_back(end - start);
  if (recent_seconds_.size() > kRecentSteps) recent_seconds_.pop_front();
  const double rest = std::ranges::min(recent_seconds_) * (1 - kShare) / kShare;
  const double credit = std::clamp(start - due_at_, 0.0, kBurstSteps * rest);
  due_at_ = end + rest - credit;
}

}  // namespace cleave::scheduler
