#include "server/core/choice_decoder.hpp"

#include <algorithm>

#include "base/utf8.hpp"

namespace cleave::core {

ChoiceDecoder::ChoiceDecoder(const ServedModel& model, const Prompt& prompt, const TextOptions& options)
    : ChoiceDecoder(options) {
  if (!model.tokenizer) return;
  const auto context = prompt.opens_turn ? std::span<const TokenId>() : std::span(prompt.tokens);
  decoder_.emplace(*model.tokenizer, options.skip_special_tokens, context);
  for (const std::string_view marker : options.reply_format.tokens()) {
    if (const auto id = model.tokenizer->find(marker)) markers_.emplace_back(*id, marker);
  }
}

ChoiceDecoder::ChoiceDecoder(const TextOptions& options)
    : options_(options),
      parser_(options.reply_format),
      stop_filter_(options.stop_strings, options.keeps_stop) {}

ChoiceDecoder ChoiceDecoder::sibling() const {
  ChoiceDecoder other(options_);
  other.decoder_ = decoder_;
  other.markers_ = markers_;
  return other;
}

ChoiceDelta ChoiceDecoder::push(GenerationUpdate update) {
  ChoiceDelta delta{.finish = update.finish};
  for (ScoredToken& token : update.tokens) {
    if (!has_stopped()) add_token(std::move(token), delta);
  }
  if (update.finish != FinishReason::none && decoder_ && !has_stopped()) add_text(decoder_->finish(), delta);
  if (update.finish != FinishReason::none && !has_stopped())
    add_parts(update.finish == FinishReason::stop ? parser_.finish() : parser_.cut(), delta);
  if (has_stopped()) delta.finish = FinishReason::stop;
  if (delta.finish != FinishReason::none) delta.reply.content += stop_filter_.finish();
  delta.stop_string = stop_filter_.match();
  delta.has_called = parser_.has_calls();
  if (!options_.shows_reasoning) delta.reply.reasoning.clear();
  return delta;
}

void ChoiceDecoder::add_token(ScoredToken token, ChoiceDelta& delta) {
  const TokenId id = token.id;
  ++generated_;
  delta.tokens.push_back({std::move(token), characters_});
  const bool is_stop = std::ranges::find(options_.stop_tokens, id) != options_.stop_tokens.end();
  if (!decoder_ || (is_stop && !options_.keeps_stop)) return;
  const bool was_reasoning = parser_.is_reasoning();
  // The parser needs its markers, even where special tokens are skipped.
  const auto marker = std::ranges::find(markers_, id, [](const auto& entry) { return entry.first; });
  add_text(marker == markers_.end() ? decoder_->push(id) : decoder_->finish().append(marker->second), delta);
  if (was_reasoning || parser_.is_reasoning()) ++delta.reasoning_tokens;
}

void ChoiceDecoder::add_text(const std::string& text, ChoiceDelta& delta) {
  characters_ += count_characters(text);
  reply::Reply parts = parser_.push(text);
  // Or a model that writes line breaks without end would never meet the stop string that guards against it.
  if (!options_.stop_strings.empty()) parts.content += parser_.release_long_break();
  add_parts(std::move(parts), delta);
}

// Stop strings apply to the content alone: not to reasoning, calls or the markup around them.
void ChoiceDecoder::add_parts(reply::Reply parts, ChoiceDelta& delta) {
  parts.content = stop_filter_.push(parts.content, /*armed=*/generated_ > options_.min_tokens);
  if (!parts.calls.empty()) parts.content += stop_filter_.finish();
  delta.reply.append(std::move(parts));
}

}  // namespace cleave::core
