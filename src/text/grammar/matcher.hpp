#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/grammar/earley_parser.hpp"

namespace cleave::grammar {

/// Shared by the requests of one rank: the vocabulary, and a cache of the last grammar, which often repeats.
class GrammarCache {
 public:
  /// Takes the result of `ordinary_token_bytes`.
  explicit GrammarCache(std::vector<std::string> token_bytes) : vocabulary_(std::move(token_bytes)) {}

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::shared_ptr<const Program> decode(const std::string& encoded);

 private:
  Vocabulary vocabulary_;
  std::mutex mutex_;  // requests are sampled on several threads
  std::string latest_encoded_;
  std::shared_ptr<const Program> latest_;
};

/// Tracks one reply's position in its grammar, and computes the token mask for each step. It throws an Error
/// if the grammar is malformed or exceeds its time or memory budget, and cannot be used after that.
class Matcher {
 public:
  Matcher(GrammarCache& grammars, const std::string& encoded, std::vector<TokenId> stop_tokens);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;

  /// The token mask for the next step, with stop tokens only if the reply may end. Valid until the next call.
  const TokenMask& allowed() { return current_mask().allowed; }
  /// Whether only a stop token can follow.
  bool is_complete() { return !current_mask().can_continue; }
  /// Accepts the sampled token, which must be allowed and must not be a stop token.
  void advance(TokenId token);
  /// Accepts the rest of `reply` and computes the next mask, but pauses after about 2 ms of work. Returns
  /// whether the mask is ready. Pauses change no result, and no request's budget.
  bool prepare(std::span<const TokenId> reply);

 private:
  struct CachedMask {
    TokenMask allowed;
    bool can_continue;
  };

  const CachedMask& current_mask();
  // These give up once the budget has spent `pause_at`. The parser keeps what they have found.
  bool cache_mask(std::int64_t pause_at);
  std::optional<TokenMask> compute_mask(std::int64_t pause_at);
  std::optional<int> plain_run(std::int64_t pause_at);
  StateId after_plain_character(StateId state);
  void bound_memory();

  const Vocabulary& vocabulary_;
  std::shared_ptr<const Program> program_;
  std::vector<TokenId> stop_tokens_;
  Budget budget_;
  EarleyParser parser_;
  StateId state_;
  std::size_t accepted_tokens_ = 0;
  std::unordered_map<StateId, CachedMask> masks_;
  std::unordered_map<StateId, StateId> after_plain_;
};

}  // namespace cleave::grammar
