#include "server/openai/shared_prompt.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace cleave::openai {
namespace {

struct Echo {
  std::string text;
  std::vector<std::int64_t> offsets;  // of each token
};

bool starts_with_added_bos(const tokenizer::Tokenizer& tokenizer, const Prompt& prompt) {
  const auto first = std::span(prompt.tokens).first(1);
  const std::string spelling = tokenizer.decode(first, /*skip_special_tokens=*/false);
  const bool is_special = spelling != tokenizer.decode(first, /*skip_special_tokens=*/true);
  return is_special && prompt.text && !prompt.text->starts_with(spelling);
}

Echo spell_out(const std::optional<tokenizer::Tokenizer>& tokenizer, const Prompt& prompt) {
  Echo echo{.offsets = std::vector<std::int64_t>(prompt.tokens.size())};
  if (!tokenizer) return echo;
  // Never finished: a character that the prompt cuts belongs to the reply, which completes it.
  tokenizer::IncrementalDecoder decoder(*tokenizer, /*skip_special_tokens=*/false);
  std::int64_t characters = 0;
  for (std::size_t i = starts_with_added_bos(*tokenizer, prompt) ? 1 : 0; i < prompt.tokens.size(); ++i) {
    const std::string piece = decoder.push(prompt.tokens[i]);
    echo.offsets[i] = characters;
    echo.text += piece;
    characters += count_characters(piece);
  }
  if (prompt.text) {
    echo.text = *prompt.text;
    const std::int64_t end = count_characters(echo.text);  // a normalizer may have changed the length
    for (std::int64_t& offset : echo.offsets) offset = std::min(offset, end);
  }
  return echo;
}

}  // namespace

SharedPrompt::SharedPrompt(const Request& request, const Prompt& prompt)
    : opening_(request), choices_left_(request.choices_per_prompt) {
  // vLLM has a text completion's prompt in each choice, and a chat's at the top.
  if (request.return_token_ids && request.endpoint == Endpoint::text) opening_.add_prompt_ids(prompt);
  if (!request.echo) return;
  Echo echo = spell_out(request.model->tokenizer, prompt);
  characters_ = count_characters(echo.text);
  opening_.add_text({.content = std::move(echo.text)});
  if (!request.logprobs) return;
  offsets_ = std::move(echo.offsets);
  opening_.add_logprobs({.token = {.id = prompt.tokens.front()}}, /*is_scored=*/false);
  scored_ = 1;
}

void SharedPrompt::add_scores(std::vector<ScoredToken> scores) {
  for (ScoredToken& token : scores) {
    expect(scored_ < offsets_.size(), "no more scores than the prompt has tokens");
    opening_.add_logprobs({std::move(token), offsets_[scored_++]}, /*is_scored=*/true);
  }
}

ChoiceJson SharedPrompt::take_opening() {
  expect(scored_ == offsets_.size(), "a score for every token of the prompt but the first");
  if (--choices_left_ > 0) return opening_;
  return std::move(opening_);
}

}  // namespace cleave::openai
