#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/budget.hpp"
#include "text/tokenizer/field.hpp"

namespace cleave::tokenizer {

/// The `decoder` component, restricted so that it can stream: each token maps to bytes independently, and
/// only the start of the text is special. Steps that need more context are refused.
class Decoder {
 public:
  explicit Decoder(const Field& component);

  std::string bytes_of(std::string_view token, bool is_first, Budget& budget) const;

  /// The Strip step: up to `max_stripped` of this character are removed from the start of the whole text.
  std::string_view stripped() const { return stripped_; }
  int max_stripped() const { return max_stripped_; }

 private:
  /// How far the steps so far have decoded the tokens. It decides which step may come next.
  enum class Phase { tokens, bytes, fused, stripped };

  Phase add_step(const Field& step, Phase phase);

  std::vector<std::function<std::string(std::string_view token, bool is_first, Budget& budget)>> steps_;
  std::string stripped_;
  int max_stripped_ = 0;
};

}  // namespace cleave::tokenizer
