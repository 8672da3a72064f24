#pragma once

#include <cstdint>
#include <vector>

#include "server/openai/choice_json.hpp"

namespace cleave::openai {

/// What every choice of a prompt begins with, worked out once: the echo, its log-probabilities and the
/// prompt's ids, as far as the request asks for them.
class SharedPrompt {
 public:
  SharedPrompt(const Request& request, const Prompt& prompt);

  /// Takes the next scores of the prompt, from its second token on.
  void add_scores(std::vector<ScoredToken> scores);

  /// A copy of the opening, for each of the prompt's choices in turn. The last gets the original.
  ChoiceJson take_opening();
  /// The length of the echo, by which the offsets of a reply's tokens are shifted.
  std::int64_t characters() const { return characters_; }
  std::int64_t size() const { return choices_left_ > 0 ? opening_.size() : 0; }

 private:
  ChoiceJson opening_;
  std::vector<std::int64_t> offsets_;  // of each token in the echo, if they are to be scored
  std::size_t scored_ = 0;
  std::int64_t characters_ = 0;
  int choices_left_;
};

}  // namespace cleave::openai
