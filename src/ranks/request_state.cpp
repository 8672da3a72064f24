#include "ranks/request_state.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "sampling/sampler.hpp"

namespace cleave::ranks {

RequestState::RequestState(GenerationRequest request, const Progress& progress, int max_model_len,
                           grammar::GrammarCache* grammars)
    : request_(std::move(request)),
      tokens_(request_.prompt),
      next_position_(request_.score_prompt && progress.reply.empty()
                         ? progress.scored
                         : static_cast<int>(tokens_.size() + progress.reply.size()) - 1),
      max_length_(
          static_cast<int>(std::min<std::int64_t>(std::ssize(tokens_) + request_.max_tokens, max_model_len))),
      grammars_(grammars) {
  tokens_.insert(tokens_.end(), progress.reply.begin(), progress.reply.end());
  expect(!tokens_.empty() && std::ssize(tokens_) <= max_model_len, "a prompt that fits the context");
}

void RequestState::record_start(int position) {
  cached_tokens_ = cached_tokens_.value_or(position);
  draft_.clear();
  wants_logits_ = true;
}

// The reply's last token needs no row, so it needs no draft either.
int RequestState::draft_room() const {
  return reply_tokens() == 0 || has_finished_ ? 0 : max_length_ - static_cast<int>(tokens_.size()) - 1;
}

void RequestState::verify(DrafterKind drafter, std::vector<TokenId> draft) {
  drafter_ = drafter;
  draft_ = std::move(draft);
}

std::vector<TokenId> RequestState::inputs(int first_position, int count) const {
  std::vector<TokenId> ids(count);
  for (std::size_t position = first_position; TokenId & id : ids) {
    id = position < tokens_.size() ? tokens_[position] : draft_[position - tokens_.size()];
    ++position;
  }
  return ids;
}

TokenId RequestState::guess(std::span<const float> logits, std::span<const TokenId> drafted) const {
  std::vector<TokenId> tokens = tokens_;
  tokens.insert(tokens.end(), drafted.begin(), drafted.end());
  return sampling::sample(logits, request_, tokens);
}

std::optional<GenerationUpdate> RequestState::prefill_update(int tokens) const {
  if (reply_tokens() > 0 || tokens >= std::ssize(tokens_)) return std::nullopt;
  return GenerationUpdate{.cached_tokens = cached_tokens_.value_or(0), .prefilled_tokens = tokens};
}

void RequestState::consume(std::span<const float> logits, GenerationUpdate& update) {
  update.cached_tokens = cached_tokens_.value_or(0);
  if (++next_position_ < std::ssize(tokens_)) {
    update.prompt.push_back(scored(logits, tokens_[next_position_]));
    return;
  }
  try {
    if (std::ssize(tokens_) < max_length_) extend_reply(logits, update);
  } catch (const Error& error) {                 // from the grammar, which is this request's alone
    if (std::ssize(tokens_) > next_position_) {  // the token that it failed on
      tokens_.pop_back();
      update.tokens.pop_back();
    }
    update.finish = FinishReason::error;
    update.error = error.what();
  }
  conclude_sample(update);
}

/// A draft token is accepted if it is the token that was sampled, and only then does its row count.
void RequestState::conclude_sample(GenerationUpdate& update) {
  if (update.finish == FinishReason::none && std::ssize(tokens_) == max_length_)
    update.finish = FinishReason::length;
  has_finished_ = update.finish != FinishReason::none;
  const auto accepted =
      std::ranges::mismatch(draft_, update.tokens, {}, {}, &ScoredToken::id).in1 - draft_.begin();
  if (has_draft()) update.draft = {drafter_, static_cast<int>(draft_.size()), static_cast<int>(accepted)};
  // A slow mask would hold up the whole step.
  wants_logits_ = accepted == std::ssize(update.tokens) && !has_finished_ && has_mask_;
}

std::optional<SampleParams> RequestState::device_sample_params(int ahead) const {
  const bool extends_reply = next_position_ + 1 == std::ssize(tokens_) && std::ssize(tokens_) < max_length_;
  if (!extends_reply || request_.logprobs || !request_.grammar.empty()) return std::nullopt;
  return sampling::device_sample_params(request_, tokens_.size() + ahead);
}

void RequestState::accept(TokenId token, GenerationUpdate& update) {
  update.cached_tokens = cached_tokens_.value_or(0);
  ++next_position_;
  append({token}, update);
  conclude_sample(update);
}

void RequestState::fail_overflowed(DType dtype, GenerationUpdate& update) {
  has_overflowed_ = has_finished_ = true;
  wants_logits_ = false;
  update.finish = FinishReason::error;
  update.error =
      fmt::format("the model's activations became infinite or NaN by position {}; {}", next_position_,
                  dtype == DType::float16 ? "they may have overflowed float16, so start with --dtype bfloat16"
                                          : "the weights may be damaged, so check or download them again");
  log::warning("failed a request of {} tokens: {}", tokens_.size(), update.error);
}

ScoredToken RequestState::scored(std::span<const float> logits, TokenId token) const {
  return request_.logprobs ? sampling::score(logits, token, *request_.logprobs) : ScoredToken{token};
}

void RequestState::extend_reply(std::span<const float> logits, GenerationUpdate& update) {
  const bool has_grammar = !request_.grammar.empty();
  if (has_grammar &&
      (grammars_ == nullptr || std::cmp_not_equal(grammars_->vocabulary().size(), logits.size())))
    throw Error("structured output needs the model's tokenizer");
  // With nothing left to say, a step for the stop token would be wasted.
  if (has_grammar && is_grammar_complete()) {
    update.finish = FinishReason::stop;
    return;
  }
  const TokenId token = matcher_ ? sampling::sample(logits, request_, tokens_, matcher_->allowed())
                                 : sampling::sample(logits, request_, tokens_);
  append(scored(logits, token), update);
}

void RequestState::append(ScoredToken token, GenerationUpdate& update) {
  const TokenId id = tokens_.emplace_back(token.id);
  update.tokens.push_back(std::move(token));
  if (std::ranges::count(request_.stop_tokens, id) > 0) {
    update.finish = FinishReason::stop;
  } else if (matcher_) {
    prepare_mask();
    // A slow mask is left for later, unless it decides between `stop` and `length`.
    if ((has_mask_ || std::ssize(tokens_) == max_length_) && is_grammar_complete())
      update.finish = FinishReason::stop;
  }
}

void RequestState::prepare_mask() {
  try {
    if (!matcher_)
      matcher_ = std::make_unique<grammar::Matcher>(*grammars_, request_.grammar, request_.stop_tokens);
    has_mask_ = matcher_->prepare(tokens().subspan(request_.prompt.size()));
  } catch (const Error& error) {
    grammar_error_ = error.what();
    has_mask_ = true;
  }
}

bool RequestState::is_grammar_complete() {
  while (!has_mask_) prepare_mask();
  if (grammar_error_) throw Error("{}", *grammar_error_);
  return matcher_->is_complete();
}

}  // namespace cleave::ranks
