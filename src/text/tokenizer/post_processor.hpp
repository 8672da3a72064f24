#pragma once

#include <functional>
#include <vector>

#include "base/token.hpp"
#include "text/tokenizer/field.hpp"

namespace cleave::tokenizer {

/// The special tokens that go around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

Frame read_post_processor(const Field& component, const std::function<bool(TokenId)>& is_known);

}  // namespace cleave::tokenizer
