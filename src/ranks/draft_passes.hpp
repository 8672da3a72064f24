#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ranks/step_runner.hpp"

namespace cleave::ranks {

/// What the checkpoint's drafter is to do for one sequence of a step that has been sampled.
struct DraftJob {
  std::span<const TokenId> tokens;                // with those just sampled
  const cache::SequenceBlocks* blocks = nullptr;  // without its rejected drafts, and with pages for new ones
  int wanted = 0;                                 // draft tokens
  /// Picks the token after `drafted` from the drafter's logits, on any thread.
  std::function<TokenId(std::span<const float> logits, std::span<const TokenId> drafted)> pick;
  std::vector<TokenId> drafted;

  bool wants_more() const { return std::ssize(drafted) < wanted; }
  TokenId last_token() const { return drafted.empty() ? tokens.back() : drafted.back(); }
};

using DraftJobs = std::map<RequestId, DraftJob>;

/// Plans the passes of the checkpoint's drafter, and picks its drafts.
class DraftPasses {
 public:
  DraftPasses(Device& device, StepRunner& runner, models::DrafterSpec drafter)
      : device_(device), runner_(runner), drafter_(std::move(drafter)) {}

  /// The drafter reads the target's hidden states from this position of the slice on, so those tokens must be
  /// outputs. With a window, it needs only the last before each state snapshot and before the slice's end.
  int first_read_position(const scheduler::Scheduler::ScheduledTokens& slice) const;
  int tokens_per_pass() const { return drafts_in_blocks() ? drafter_.block_tokens : 1; }
  int max_tokens() const {
    return drafts_in_blocks() ? drafter_.block_tokens : SpeculationOptions::kMaxFixedTokens;
  }

  /// Takes the drafts of the step's last turn, and returns the next turn, unless the jobs are done.
  std::optional<protocol::Turn> next(StepKind kind, DraftJobs& jobs);

 private:
  /// Sequences for which the head is read once. Its rows are ordered by depth.
  struct Group {
    std::vector<DraftJob*> jobs;
    protocol::LogitRows outputs;
    bool is_asked_for = false;
  };

  bool drafts_in_blocks() const { return drafter_.block_tokens > 0; }
  protocol::StepPlan catch_up(protocol::StepPlan plan, const DraftJobs& jobs) const;
  protocol::StepPlan draft_block(DraftJobs& jobs) const;
  protocol::Turn begin_pass(StepKind kind, protocol::StepPlan plan, DraftJobs& jobs);
  void pick_next_tokens(Tensor logits, std::span<DraftJob* const> jobs);

  Device& device_;
  StepRunner& runner_;
  models::DrafterSpec drafter_;
  ByStepKind<std::deque<Group>> unpicked_;  // of the last pass
  std::vector<float> host_logits_;
};

}  // namespace cleave::ranks
