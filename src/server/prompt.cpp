#include "server/prompt.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/error.hpp"

namespace cleave {
namespace {

bool repeats_bos(const Tokenizer& tokenizer, const std::vector<TokenId>& ids) {
  const std::vector<TokenId> added = tokenizer.encode("", /*add_special_tokens=*/true);
  return !added.empty() && ids.size() >= 2 && ids[0] == added[0] && ids[1] == added[0];
}

}  // namespace

Prompt text_prompt(const ServedModel& model, std::string text, bool add_special_tokens) {
  std::vector<TokenId> ids = model.require_tokenizer().encode(text, add_special_tokens);
  return {.tokens = std::move(ids), .text = std::move(text)};
}

Prompt chat_prompt(const ServedModel& model, const OrderedJson& messages, const OrderedJson& variables,
                   const ChatOptions& options, bool add_special_tokens) {
  const Tokenizer& tokenizer = model.require_tokenizer();
  const std::string text = model.require_chat_encoder().render(messages, variables, options);
  std::vector<TokenId> ids = tokenizer.encode(text, add_special_tokens);
  if (add_special_tokens && repeats_bos(tokenizer, ids)) ids.erase(ids.begin());
  return {.tokens = std::move(ids), .opens_turn = !options.continue_final_message};
}

std::optional<std::string> effort_complaint(const ServedModel& model, std::string_view effort) {
  const auto known =
      model.chat_encoder ? model.chat_encoder->reasoning_efforts() : std::span<const std::string_view>();
  if (known.empty()) return "is not implemented for this model; leave it out";
  if (std::ranges::find(known, effort) != known.end()) return std::nullopt;
  return fmt::format("must be one of {}", fmt::join(known, ", "));
}

void check_within_vocabulary(const Prompt& prompt, int vocab_size) {
  for (const TokenId id : prompt.tokens) {
    if (id >= vocab_size) {
      throw Error(
          "the prompt holds token {}, but the model's vocabulary has {}; its tokenizer does not match it", id,
          vocab_size);
    }
  }
}

}  // namespace cleave
