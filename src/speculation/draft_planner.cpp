#include "speculation/draft_planner.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"

namespace cleave::speculation {
namespace {

constexpr double kLeastChance = 0.05;
constexpr double kProbingShare = 0.005;  // of the time

}  // namespace

std::vector<int> DraftPlanner::choose(std::span<const Offer> offers, int plain_rows, int spare_rows) const {
  std::vector<int> lengths(offers.size());
  int drafts = 0;
  const auto is_one_too_many = [&](const Offer& offer) {
    return !offer.chances.empty() && ++drafts > max_drafts_;
  };
  offers = {offers.begin(), std::ranges::find_if(offers, is_one_too_many)};

  // Chances fall along a draft, so the first tokens of this ranking are the first tokens of their drafts.
  std::vector<Token> ranked;
  int max_depth = 0;
  for (int offer = 0; offer < std::ssize(offers); ++offer) {
    for (int place = 0; const double chance : offers[offer].chances) {
      if (chance < kLeastChance && !has_fixed_length_) break;
      ranked.push_back({chance, offer, offers[offer].is_forecast ? ++place : 0});
      max_depth = std::max(max_depth, place);
    }
  }
  std::ranges::sort(ranked, std::greater{}, &Token::chance);

  Choice best{.tokens = std::min(spare_rows, static_cast<int>(ranked.size())), .depth = max_depth};
  if (!has_fixed_length_) {
    std::vector<double> costs(best.tokens + 1);
    for (int rows = plain_rows; double& cost : costs) cost = step_cost_.hopeful_ratio(plain_rows, rows++);
    best = best_within(0, ranked, costs, plain_rows);
    for (int depth = 0; depth < max_depth;) {
      depth += tokens_per_pass_;
      const Choice deeper = best_within(depth, ranked, costs, plain_rows);
      if (deeper.speed > best.speed) best = deeper;
    }
  }

  for (const Token& token : ranked) {
    if (token.depth <= best.depth && best.tokens-- > 0) ++lengths[token.offer];
  }
  if (!has_fixed_length_ && best.depth == 0 && steps_without_pass_ * kProbingShare >= pass_cost_) {
    for (std::size_t offer = 0; offer < offers.size(); ++offer) {
      if (offers[offer].is_forecast && !offers[offer].chances.empty()) lengths[offer] = 1;
    }
  }
  return lengths;
}

/// `costs` has the time of a step with no draft tokens, with one, and so on.
DraftPlanner::Choice DraftPlanner::best_within(int depth, std::span<const Token> ranked,
                                               std::span<const double> costs, int plain_rows) const {
  const double drafting = pass_cost_ * ceil_div(depth, tokens_per_pass_);
  double expected = plain_rows;
  Choice best{expected / (costs.front() + drafting), 0, depth};
  for (int count = 0; const Token& token : ranked) {
    if (token.depth > depth) continue;
    if (++count == std::ssize(costs)) break;
    expected += token.chance;
    if (const double speed = expected / (costs[count] + drafting); speed > best.speed)
      best = {speed, count, depth};
  }
  return best;
}

void DraftPlanner::record(int plain_rows, int rows, double seconds, int depth, double drafting_seconds) {
  constexpr double kMemory = 0.7;
  step_cost_.record(plain_rows, rows, seconds);
  steps_without_pass_ = depth > 0 ? 0 : std::min(steps_without_pass_ + 1, 1 << 20);
  if (depth > 0) last_pass_ = {plain_rows, drafting_seconds / ceil_div(depth, tokens_per_pass_)};
  if (last_pass_.plain_rows != plain_rows || seconds <= 0) return;
  const double plain_seconds = seconds / step_cost_.ratio(plain_rows, rows);
  // A pass has fewer layers than a step, so a longer time is a wait for something else.
  const double cost = std::min(last_pass_.seconds / plain_seconds, 2.0);
  pass_cost_ = pass_cost_ == 0 ? cost : std::lerp(cost, pass_cost_, kMemory);
}

}  // namespace cleave::speculation
