#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/prefix.hpp"
#include "engine/generation.hpp"
#include "tensor/sampling.hpp"
#include "text/grammar/matcher.hpp"

namespace cleave::ranks {

/// One request on an attention rank: its tokens so far, and what the next logits are for.
class RequestState {
 public:
  /// Without `grammars`, a request that has a grammar fails.
  RequestState(GenerationRequest request, const Progress& progress, int max_model_len,
               grammar::GrammarCache* grammars = nullptr);

  std::span<const TokenId> tokens() const { return tokens_; }
  std::size_t reply_tokens() const { return tokens_.size() - request_.prompt.size(); }
  cache::Prefix prefix() const { return {request_.cache_namespace, tokens_}; }
  int preamble_tokens() const { return request_.preamble_tokens; }
  /// The first position whose logits are still wanted. Preemption does not move it back.
  int next_position() const { return next_position_; }

  /// A step begins at `position`. The request's first step shows how many tokens hit the prefix cache.
  void record_start(int position);
  /// The most draft tokens that could be of use now.
  int draft_room() const;
  /// After `record_start`: the step has these rows too, after the last token.
  void verify(DrafterKind drafter, std::vector<TokenId> draft);
  bool has_draft() const { return !draft_.empty(); }
  /// The tokens of the step at these positions, drafts included.
  std::vector<TokenId> inputs(int first_position, int count) const;
  /// What the request would sample from a drafter's logits, but for its grammar. The random numbers are those
  /// of the real sample, so the closer the logits, the likelier the same token.
  TokenId guess(std::span<const float> logits, std::span<const TokenId> drafted) const;
  /// False once the step's further rows are of no use, as after a rejected draft token.
  bool wants_logits() const { return wants_logits_; }
  /// Says that so many tokens are cached or computed, unless the prompt is over.
  std::optional<GenerationUpdate> prefill_update(int tokens) const;
  /// False while the grammar's next mask needs more work. `consume` would do all of that at once.
  bool has_mask() const { return has_mask_; }
  /// Does a little of that work.
  void prepare_mask();
  /// Uses the logits at `next_position` to score a token of the prompt or to add one to the reply.
  void consume(std::span<const float> logits, GenerationUpdate& update);
  /// Set if the next logits are only to be sampled. A Device may then do that, and `accept` takes its token.
  /// With `ahead`, it is for the row after so many more accepted draft tokens.
  std::optional<SampleParams> device_sample_params(int ahead) const;
  void accept(TokenId token, GenerationUpdate& update);
  /// The next logits are not finite.
  void fail_overflowed(DType dtype, GenerationUpdate& update);
  bool has_overflowed() const { return has_overflowed_; }

 private:
  void append(ScoredToken token, GenerationUpdate& update);
  void conclude_sample(GenerationUpdate& update);
  ScoredToken scored(std::span<const float> logits, TokenId token) const;
  void extend_reply(std::span<const float> logits, GenerationUpdate& update);
  /// Whether only a stop token can follow. It finishes the mask, and throws if the grammar has failed.
  bool is_grammar_complete();

  GenerationRequest request_;
  std::vector<TokenId> tokens_;
  int next_position_;
  int max_length_;
  std::optional<int> cached_tokens_;
  bool has_overflowed_ = false;
  bool has_finished_ = false;
  // Of the step under way.
  DrafterKind drafter_ = DrafterKind::ngram;
  std::vector<TokenId> draft_;
  bool wants_logits_ = true;
  grammar::GrammarCache* grammars_;
  std::unique_ptr<grammar::Matcher> matcher_;  // from the first step on, so a queued request costs nothing
  bool has_mask_ = request_.grammar.empty();
  std::optional<std::string> grammar_error_;
};

}  // namespace cleave::ranks
