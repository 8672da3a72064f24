#include "worker/expert_swapper.hpp"

#include <utility>

#include "base/log.hpp"

namespace cleave::worker {
namespace {

/// While a replica has work, swaps take at most 1/20 of its time, however slow the disk is.
constexpr int kTimeBudgetDivisor = 20;
/// A shorter pause may be the sampling between two steps.
constexpr std::chrono::milliseconds kIdleAfter{250};

}  // namespace

ExpertSwapper::ExpertSwapper(OpenModel model, const protocol::Settings& settings, ranks::Rank& rank,
                             Device& device, FrontEndLink& front_end)
    : settings_(settings), rank_(rank), device_(device), front_end_(front_end) {
  if (rank.residents() != nullptr && rank.residents()->can_swap()) model_ = std::move(model);
}

bool ExpertSwapper::step() {
  if (!model_) return false;
  const Clock::time_point now = Clock::now();
  if (rank_.is_mid_step()) {
    last_busy_ = now;
    return false;
  }
  if (pending_) return finish_swap(*pending_);
  if ((now < next_swap_ && now < last_busy_ + kIdleAfter) || !load_next(*model_)) return false;
  // All ranks of a replica wait for the one that swaps.
  next_swap_ = now + (Clock::now() - now) * kTimeBudgetDivisor * settings_.tensor_parallel_size;
  return true;
}

bool ExpertSwapper::load_next(OpenModel& model) {
  const std::optional<exchange::ResidentExperts::Swap> swap = rank_.residents()->best_swap();
  if (!swap) return false;
  rank_.residents()->evict(*swap);  // first, so that the hot one gets its memory
  try {
    Expert weights = model.architecture().load_expert({model.checkpoint(), device_, settings_.numerics},
                                                      swap->layer, swap->hot);
    device_.finish();
    front_end_.send(protocol::LateWeights{model.hash_reads()});
    pending_ = {*swap, std::move(weights)};
  } catch (const Error& error) {
    stop_swapping(error.what());
  }
  return true;
}

bool ExpertSwapper::finish_swap(PendingSwap& pending) {
  const std::optional<protocol::WeightsVerdict> verdict = front_end_.take_verdict();
  if (!verdict) return false;
  if (verdict->refusal.empty()) {
    rank_.residents()->admit(pending.swap, std::move(pending.weights));
  } else {
    stop_swapping(verdict->refusal);
  }
  pending_.reset();
  return true;
}

void ExpertSwapper::stop_swapping(std::string_view cause) {
  log::warning("an attention rank swaps its resident experts no more: {}", cause);
  model_.reset();
}

}  // namespace cleave::worker
