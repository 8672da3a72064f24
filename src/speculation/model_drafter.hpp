#pragma once

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "speculation/acceptance.hpp"
#include "speculation/drafter.hpp"

namespace cleave::speculation {

/// Holds what the checkpoint's drafter, which runs for a whole batch, has drafted for one request.
class ModelDrafter final : public Drafter {
 public:
  explicit ModelDrafter(DrafterKind kind) : kind_(kind) {}

  /// The chances of a draft that has yet to be made.
  std::vector<double> forecast(int tokens) const {
    std::vector<double> chances(tokens);
    for (double chance = 1; int depth : std::views::iota(0, tokens))
      chances[depth] = chance *= acceptance_.chance(level_of(depth));
    return chances;
  }

  /// `drafted` is to follow the tokens that it has last observed.
  void hold(std::vector<TokenId> drafted) { held_ = std::move(drafted); }

  void observe(std::span<const TokenId> tokens) override {
    const std::span fresh = tokens.subspan(std::exchange(observed_, tokens.size()));
    if (fresh.empty()) return;
    for (int depth = 0; depth < std::min(std::ssize(fresh), std::ssize(held_)); ++depth) {
      acceptance_.record(level_of(depth), fresh[depth] == held_[depth]);
      if (fresh[depth] != held_[depth]) break;
    }
    held_.clear();
  }

  Draft draft(std::span<const TokenId> /*tokens*/, int max_tokens) const override {
    const int count = std::min(max_tokens, static_cast<int>(held_.size()));
    return {kind_, {held_.begin(), held_.begin() + count}, forecast(count)};
  }

 private:
  static int level_of(int depth) { return std::min(depth, Acceptance::kLevels - 1); }

  DrafterKind kind_;
  Acceptance acceptance_{{0.8, 0.7, 0.65, 0.6, 0.6, 0.6, 0.6}};  // a little below what is published
  std::size_t observed_ = 0;
  std::vector<TokenId> held_;
};

}  // namespace cleave::speculation
