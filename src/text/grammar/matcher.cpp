#include "text/grammar/matcher.hpp"

#include <algorithm>
#include <limits>

namespace cleave::grammar {
namespace {

// Masks take time from other requests, so a reply's work is rationed: a burst, then a refill for each token.
constexpr std::int64_t kBurstUnits = 1'000'000;
constexpr std::int64_t kUnitsPerToken = 50'000;
constexpr std::int64_t kMaxStateBytes = 4 << 20;
constexpr std::size_t kMaxMasks = 32;
constexpr const char* kTooCostly =
    "the grammar is too ambiguous, or the reply nests too deeply, to be followed";

constexpr StateId kDead = EarleyParser::kDead;
constexpr StateId kVaries = -1;

}  // namespace

std::shared_ptr<const Program> GrammarCache::decode(const std::string& encoded) {
  const std::lock_guard lock(mutex_);
  if (!latest_ || encoded != latest_encoded_) {
    latest_ = std::make_shared<Program>(encoded, vocabulary_);
    latest_encoded_ = encoded;
  }
  return latest_;
}

Matcher::Matcher(GrammarCache& grammars, const std::string& encoded, std::vector<TokenId> stop_tokens)
    : vocabulary_(grammars.vocabulary()),
      program_(grammars.decode(encoded)),
      stop_tokens_(std::move(stop_tokens)),
      budget_(kBurstUnits, kTooCostly),
      parser_(*program_, budget_),
      state_(parser_.start()) {
  std::erase_if(stop_tokens_, [&](TokenId id) { return id < 0 || id >= vocabulary_.size(); });
}

void Matcher::advance(TokenId token) {
  budget_.refill(kUnitsPerToken);
  ++accepted_tokens_;
  if (token < 0 || token >= vocabulary_.size()) throw Error("token {} is not in the vocabulary", token);
  if (vocabulary_.is_special(token)) state_ = parser_.after_token(state_, token);
  for (const char byte : vocabulary_.bytes(token)) state_ = parser_.after_byte(state_, byte);
  if (state_ == kDead) throw Error("the grammar does not allow token {}", token);
  bound_memory();
}

bool Matcher::prepare(std::span<const TokenId> reply) {
  const std::int64_t pause_at = budget_.spent() + kUnitsPerToken;
  while (accepted_tokens_ < reply.size()) {
    if (budget_.spent() > pause_at) return false;
    advance(reply[accepted_tokens_]);
  }
  return cache_mask(pause_at);
}

void Matcher::bound_memory() {
  if (parser_.memory_bytes() <= kMaxStateBytes) return;
  state_ = parser_.compact(state_);
  masks_.clear();
  after_plain_.clear();
  if (parser_.memory_bytes() > kMaxStateBytes / 2) throw Error("{}", kTooCostly);
}

const Matcher::CachedMask& Matcher::current_mask() {
  cache_mask(std::numeric_limits<std::int64_t>::max());
  return masks_.at(state_);
}

bool Matcher::cache_mask(std::int64_t pause_at) {
  if (masks_.contains(state_)) return true;
  std::optional<TokenMask> mask = compute_mask(pause_at);
  if (!mask) return false;
  TokenMask& allowed = *mask;
  for (const TokenId id : stop_tokens_) forbid(allowed, id);
  const bool can_continue = std::ranges::any_of(allowed, [](std::uint64_t word) { return word != 0; });
  if (parser_.may_end(state_)) {
    for (const TokenId id : stop_tokens_) allow(allowed, id);
  } else if (!can_continue) {
    throw Error("the grammar can only go on with one of the request's stop tokens");
  }
  bound_memory();
  if (masks_.size() == kMaxMasks) masks_.clear();
  masks_[state_] = {std::move(allowed), can_continue};
  return true;
}

/// Takes the plain tokens from a precomputed mask where it can. For the others it walks the token trie with
/// the parser, and skips each subtree whose prefix is rejected.
std::optional<TokenMask> Matcher::compute_mask(std::int64_t pause_at) {
  const std::optional<int> run = plain_run(pause_at);
  if (budget_.spent() > pause_at) return std::nullopt;
  TokenMask mask = vocabulary_.plain_tokens(run.value_or(0));
  const TokenTrie& trie = run ? vocabulary_.tokens_not_plain() : vocabulary_.all_tokens();
  std::vector<StateId> path(trie.max_depth + 1, state_);
  for (std::size_t index = 0; index < trie.nodes.size();) {
    if (budget_.spent() > pause_at) return std::nullopt;
    const TokenTrie::Node node = trie.nodes[index];
    const StateId next = parser_.after_byte(path[node.depth], node.byte);
    if (next == kDead) {
      index = node.skip_to;
      continue;
    }
    path[node.depth + 1] = next;
    allow(mask, node.token);
    ++index;
  }
  forbid(mask, vocabulary_.size());
  for (const TokenId id : parser_.special_tokens(state_)) allow(mask, id);
  return mask;
}

/// How many plain characters may follow, or nothing if that depends on which characters they are.
std::optional<int> Matcher::plain_run(std::int64_t pause_at) {
  StateId state = state_;
  for (int length = 0; length < Vocabulary::kMaxPlainLength; ++length) {
    const auto [entry, is_new] = after_plain_.try_emplace(state);
    if (is_new) entry->second = after_plain_character(state);
    state = entry->second;
    if (state == kVaries || budget_.spent() > pause_at) return std::nullopt;
    if (state == kDead) return length;
  }
  return Vocabulary::kMaxPlainLength;
}

StateId Matcher::after_plain_character(StateId state) {
  std::optional<StateId> common;
  for (const std::vector<ByteRange>& form : plain_characters()) {
    std::vector<StateId> reached{state};
    for (const ByteRange range : form) {
      for (const StateId from : std::exchange(reached, {})) {
        budget_.spend(2);
        for (int byte = range.low; byte <= range.high; ++byte) {
          const StateId to = parser_.after_byte(from, byte);
          if (std::ranges::find(reached, to) == reached.end()) reached.push_back(to);
        }
      }
    }
    if (reached.size() > 1 || reached[0] != common.value_or(reached[0])) return kVaries;
    common = reached[0];
  }
  return common.value_or(kVaries);
}

}  // namespace cleave::grammar
