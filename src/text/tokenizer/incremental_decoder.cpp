#include "text/tokenizer/incremental_decoder.hpp"

#include <utility>

#include "base/utf8.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace cleave::tokenizer {

IncrementalDecoder::IncrementalDecoder(const Tokenizer& tokenizer, bool skip_special_tokens,
                                       std::span<const TokenId> context)
    : pipeline_(tokenizer.pipeline_),
      skip_special_tokens_(skip_special_tokens),
      strippable_(pipeline_->decoder.max_stripped()) {
  for (const TokenId id : context) push(id);
}

std::string IncrementalDecoder::push(TokenId id) {
  const Tokenizer::Pipeline::Token* token = pipeline_->token(id);
  if (token == nullptr || (skip_special_tokens_ && token->special)) return {};
  std::string bytes = std::exchange(incomplete_utf8_, {});
  bytes += std::exchange(is_first_token_, false) ? token->bytes_if_first : token->bytes;
  const std::size_t settled = bytes.size() - incomplete_utf8_size(bytes);
  incomplete_utf8_ = bytes.substr(settled);
  return release(std::string_view(bytes).substr(0, settled));
}

std::string IncrementalDecoder::finish() { return release(std::exchange(incomplete_utf8_, {})); }

std::string IncrementalDecoder::release(std::string_view bytes) {
  std::string text = replace_invalid_utf8(bytes);
  const std::string_view stripped = pipeline_->decoder.stripped();
  std::size_t start = 0;
  for (; strippable_ > 0 && std::string_view(text).substr(start).starts_with(stripped); --strippable_) {
    start += stripped.size();
  }
  text.erase(0, start);
  if (!text.empty()) strippable_ = 0;
  return text;
}

}  // namespace cleave::tokenizer
