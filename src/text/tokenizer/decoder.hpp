#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/budget.hpp"
#include "text/tokenizer/field.hpp"

namespace cleave::tokenizer {

/// A decoder in a form that streams: each token stands for bytes of its own, and only the start of the
/// text is special. Steps that would have to look further are refused.
class Decoder {
 public:
  explicit Decoder(const Field& component);

  std::string bytes_of(std::string_view token, bool is_first, Budget& budget) const;

  /// The whole text loses up to `max_stripped` of this character from its start.
  std::string_view stripped() const { return stripped_; }
  int max_stripped() const { return max_stripped_; }

 private:
  /// What the steps so far have made of the tokens.
  enum class Stage { tokens, bytes, fused, stripped };

  Stage add_step(const Field& step, Stage stage);

  std::vector<std::function<std::string(std::string_view token, bool is_first, Budget& budget)>> steps_;
  std::string stripped_;
  int max_stripped_ = 0;
};

}  // namespace cleave::tokenizer
