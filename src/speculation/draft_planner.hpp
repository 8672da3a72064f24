#pragma once

#include <climits>
#include <span>
#include <vector>

#include "base/drafts.hpp"
#include "speculation/step_cost.hpp"

namespace cleave::speculation {

/// One sequence's draft, as far as its length is concerned.
struct Offer {
  std::vector<double> chances;  // as in Draft
  bool is_forecast = false;     // the checkpoint's drafter has yet to make it
};

/// Chooses how many tokens of each draft are worth their time: those that give the step the most accepted
/// tokens per second. That may be none.
class DraftPlanner {
 public:
  /// One pass of the checkpoint's drafter makes `tokens_per_pass` of a draft. In a step, only the first
  /// `max_drafts` sequences with an offer may get one.
  DraftPlanner(const SpeculationOptions& options, int tokens_per_pass, int max_drafts = INT_MAX)
      : has_fixed_length_(options.fixed_tokens > 0),
        tokens_per_pass_(tokens_per_pass),
        max_drafts_(max_drafts) {}

  /// For a step of `plain_rows` that has room for `spare_rows` more. Returns a length for each offer. Now and
  /// then a forecast gets one token that does not pay, so that a drafter out of favour is still measured.
  std::vector<int> choose(std::span<const Offer> offers, int plain_rows, int spare_rows) const;

  /// A decode step has taken `seconds`, and its drafter then `drafting_seconds`, for drafts of up to `depth`.
  void record(int plain_rows, int rows, double seconds, int depth, double drafting_seconds);

 private:
  struct Token {
    double chance = 0;
    int offer = 0;
    int depth = 0;  // from 1, in a forecast; 0 if it is drafted already
  };

  struct Choice {
    double speed = 0;  // in tokens for the time of a plain step
    int tokens = 0;
    int depth = 0;
  };

  struct TimedPass {
    int plain_rows = 0;
    double seconds = 0;
  };

  Choice best_within(int depth, std::span<const Token> ranked, std::span<const double> costs,
                     int plain_rows) const;

  bool has_fixed_length_;
  int tokens_per_pass_, max_drafts_;
  StepCost step_cost_;
  TimedPass last_pass_;
  double pass_cost_ = 0;  // as a share of a plain step's time
  int steps_without_pass_ = 0;
};

}  // namespace cleave::speculation
