#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/drafts.hpp"
#include "base/job_time.hpp"
#include "base/token.hpp"

// What the front end asks of an attention rank, and what it hears back.
namespace cleave::inline engine {

using RequestId = std::int64_t;

struct SamplingOptions {
  float temperature = 1;  // 0 is greedy
  int top_k = 0;          // 0 keeps every token
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::uint64_t seed = 0;
};

struct GenerationRequest {
  std::vector<TokenId> prompt;
  int max_tokens = 0;  // 0 only scores the prompt
  int min_tokens = 0;  // no stop token is sampled before this many
  std::vector<TokenId> stop_tokens;
  SamplingOptions sampling;
  /// When set, tokens come with their log-probability and this many of the likeliest alternatives.
  std::optional<int> logprobs;
  bool score_prompt = false;  // needs `logprobs`
  /// For structured output, as text/grammar encodes it. Empty allows anything.
  std::string grammar;
  /// Requests share the prefix cache, and its hints to the router, only if this is equal.
  std::string cache_namespace;
  /// How many of the prompt's first tokens are a chat's system prompt and tools, which others may share.
  int preamble_tokens = 0;
  /// The client's guess at the reply. It can only make the reply faster.
  std::vector<TokenId> prediction;
};

/// A request's output so far, from which another replica resumes it after a failover.
struct Progress {
  int scored = 0;  // tokens of the prompt
  std::vector<TokenId> reply;
};

struct TokenLogprob {
  TokenId id = 0;
  float logprob = 0;  // the model's own, before penalties and temperature
  bool operator==(const TokenLogprob&) const = default;
};

struct ScoredToken {
  TokenId id = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // likeliest first
  bool operator==(const ScoredToken&) const = default;
};

enum class FinishReason { none, stop, length, error };

/// A draft that a step has verified.
struct VerifiedDraft {
  DrafterKind drafter = DrafterKind::ngram;
  int tokens = 0;
  int accepted = 0;  // these are the first tokens of its update
};

/// What is new for one request. All of `prompt` arrives no later than the first generated token.
struct GenerationUpdate {
  std::vector<ScoredToken> prompt;  // from the prompt's second token on: nothing predicts the first
  std::vector<ScoredToken> tokens;  // a stop token is included, last
  FinishReason finish = FinishReason::none;
  std::string error;
  int cached_tokens = 0;        // prompt tokens that hit the prefix cache; every update repeats it
  bool is_unavailable = false;  // the error is a lack of ranks, so a retry may succeed
  /// A prefill's progress, in an update of its own: the prompt's tokens that are cached or computed so far.
  /// The first comes as the prefill begins, and each later one is larger. A reply means that all are.
  std::optional<int> prefilled_tokens;
  std::vector<JobTime> jobs;  // of a rank that projects its speed, since the last update that had any
  std::optional<VerifiedDraft> draft;
};

}  // namespace cleave::inline engine
