#pragma once

#include <vector>

#include "speculation/acceptance.hpp"
#include "speculation/drafter.hpp"

namespace cleave::speculation {

/// Finds the latest tokens in a text, and drafts what follows them there. The text is the client's
/// prediction, or for n-grams the sequence itself.
class LookupDrafter final : public Drafter {
 public:
  /// With an empty `prediction` it drafts n-grams.
  LookupDrafter(int prompt_tokens, std::vector<TokenId> prediction);

  void observe(std::span<const TokenId> tokens) override;
  Draft draft(std::span<const TokenId> tokens, int max_tokens) const override;

 private:
  bool is_ngram() const { return prediction_.empty(); }
  std::span<const TokenId> text_of(std::span<const TokenId> tokens) const {
    return is_ngram() ? tokens : prediction_;
  }
  /// A prediction is followed even after a miss, which may be one token replaced.
  bool has_guess() const { return !is_ngram() || matched_ >= 2; }
  void search(std::span<const TokenId> text, std::span<const TokenId> tokens);

  std::vector<TokenId> prediction_;
  Acceptance acceptance_;
  int first_matched_;  // of the sequence; a prediction is of the reply alone
  int observed_;       // tokens of the sequence
  bool has_observed_ = false;
  int next_ = 0;     // the place in the text of its guess at the next token
  int matched_ = 0;  // how many tokens before that place are the sequence's last
  int anchor_ = 0;   // where the latest long match ended
};

}  // namespace cleave::speculation
