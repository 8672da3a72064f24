#pragma once

#include <functional>
#include <vector>

#include "base/token.hpp"
#include "text/tokenizer/field.hpp"

namespace cleave::tokenizer {

/// The `post_processor` component, reduced to the special tokens that it puts around a text, such as BOS.
struct PostProcessor {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

PostProcessor read_post_processor(const Field& component, const std::function<bool(TokenId)>& is_known);

}  // namespace cleave::tokenizer
