#pragma once

#include <span>
#include <vector>

#include "base/drafts.hpp"
#include "base/token.hpp"

namespace cleave::speculation {

/// A guess at the next tokens of a sequence.
struct Draft {
  DrafterKind drafter = DrafterKind::ngram;
  std::vector<TokenId> tokens;
  /// For each, the chance that it and all before it are accepted.
  std::vector<double> chances;
};

/// Guesses for one request. It learns its acceptance from the reply, whether or not a guess was verified.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// `tokens` are the prompt and the reply so far.
  virtual void observe(std::span<const TokenId> tokens) = 0;
  /// What may follow the tokens that it has last observed.
  virtual Draft draft(std::span<const TokenId> tokens, int max_tokens) const = 0;
};

}  // namespace cleave::speculation
