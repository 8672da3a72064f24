#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ranks/batch_sampler.hpp"
#include "ranks/draft_passes.hpp"
#include "speculation/draft_planner.hpp"
#include "speculation/request_drafters.hpp"

namespace cleave::ranks {

/// Speculative decoding on a replica's leader. It adds drafts to each decode step, takes the rejected ones
/// back, and has the checkpoint's drafter make the next.
class Speculator {
 public:
  using Slice = scheduler::Scheduler::ScheduledTokens;

  Speculator(const protocol::Settings& settings, Device& device, StepRunner& runner,
             scheduler::Scheduler& scheduler, Requests& requests);

  void add(RequestId id, int prompt_tokens, std::vector<TokenId> prediction);
  void remove(RequestId id) { drafters_.erase(id); }

  /// Lengthens the slices of a decode step that has just been scheduled, and tells their requests.
  void add_drafts(std::span<Slice> slices);
  /// See DraftPasses::first_read_position.
  int first_read_position(const Slice& slice) const;
  /// Once a step is sampled and its sequences are extended: rolls back what was rejected.
  void settle(StepKind kind, std::span<const Slice> slices);
  /// What the next turn must roll back.
  std::vector<protocol::Rollback> take_rollbacks() { return std::exchange(rollbacks_, {}); }
  /// After `settle`: the drafter's next turn for the step, until there is none.
  std::optional<protocol::Turn> next_turn(StepKind kind);
  /// The times of a decode step: until it was sampled, and from then until it ended.
  void record_times(double seconds, double drafting_seconds);

 private:
  int draft_room(RequestId id) const;
  speculation::Draft best_draft(RequestId id);
  void plan_model_drafts(DraftJobs& jobs, const DraftPasses& passes);

  int max_rows_;  // of a decode step
  SpeculationOptions options_;
  std::optional<DrafterKind> model_kind_;
  scheduler::Scheduler& scheduler_;
  Requests& requests_;
  std::optional<DraftPasses> passes_;
  speculation::DraftPlanner planner_;
  std::map<RequestId, speculation::RequestDrafters> drafters_;
  std::vector<protocol::Rollback> rollbacks_;
  ByStepKind<DraftJobs> jobs_;
  // Of the last decode step.
  int plain_rows_ = 0;
  int rows_ = 0;
  int depth_ = 0;  // of its model's longest draft
};

}  // namespace cleave::ranks
