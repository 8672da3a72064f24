#include "text/tokenizer/added_tokens.hpp"

#include <utility>

#include "base/utf8.hpp"
#include "text/tokenizer/unicode.hpp"

namespace cleave::tokenizer {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before).code)) ||
         (!after.empty() && is_word_character(first_character(after).code));
}

}  // namespace

AddedToken::AddedToken(const Field& entry)
    : content(entry["content"].text()),
      special(entry["special"].flag_or(false)),
      normalized(entry["normalized"].flag_or(!special)),
      single_word(entry["single_word"].flag_or(false)),
      lstrip(entry["lstrip"].flag_or(false)),
      rstrip(entry["rstrip"].flag_or(false)) {}

void AddedTokenTrie::add(TokenId id, const AddedToken& token) {
  std::size_t node = 0;
  for (const char byte : token.content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  trie_[node].token = &token;
  trie_[node].id = id;
}

const AddedTokenTrie::Node* AddedTokenTrie::longest_prefix(std::string_view text, Budget& budget) const {
  // A long token that nearly matches everywhere makes the search quadratic.
  constexpr std::size_t kBytesPerTimeCheck = 256;
  const Node* longest = nullptr;
  const Node* node = trie_.data();
  for (std::size_t size = 1; size <= text.size(); ++size) {
    if (size % kBytesPerTimeCheck == 0) budget.check_time();
    const auto child = node->children.find(text[size - 1]);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->token != nullptr) longest = node;
  }
  return longest;
}

std::optional<AddedTokenTrie::Match> AddedTokenTrie::match(std::string_view text, Budget& budget) const {
  const Node* found = longest_prefix(text, budget);
  return found == nullptr ? std::nullopt : std::optional(Match{found->id, found->token->content.size()});
}

void AddedTokenTrie::split(Piece piece, Budget& budget, std::vector<TokenId>& ids,
                           const PieceSink& on_text) const {
  const std::string_view text = piece.text;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Node* found = longest_prefix(text.substr(at), budget);
    if (found == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = *found->token;
    std::size_t begin = at;
    at += token.content.size();
    if (token.single_word && touches_word(text.substr(0, begin), text.substr(at))) continue;
    if (token.lstrip) begin = done + trim_end(text.substr(done, begin - done)).size();
    if (token.rstrip) at = text.size() - trim_start(text.substr(at)).size();
    if (done < begin) on_text(piece.slice(done, begin));
    ids.push_back(found->id);
    done = at;
  }
  if (done < text.size()) on_text(piece.slice(done, text.size()));
}

AddedTokens::AddedTokens(const std::vector<AddedToken>& entries, const Vocabulary& model_vocabulary,
                         const Normalizer& normalizer) {
  // `tokenizers` ignores the entries' ids and assigns consecutive ones, and models are trained with those.
  auto next_id = static_cast<TokenId>(model_vocabulary.size());
  for (const AddedToken& entry : entries) {
    if (entry.content.empty()) continue;
    std::optional<TokenId> known = vocabulary_.find(entry.content);
    if (!known) known = model_vocabulary.find(entry.content);
    const TokenId id = known ? *known : next_id++;
    vocabulary_.add(entry.content, id);
    tokens_.insert_or_assign(id, entry);
  }
  build_tries(normalizer);
}

AddedTokens::AddedTokens(std::map<TokenId, AddedToken> tokens, const Normalizer& normalizer)
    : tokens_(std::move(tokens)) {
  for (const auto& [id, token] : tokens_) vocabulary_.add(token.content, id);
  build_tries(normalizer);
}

void AddedTokens::build_tries(const Normalizer& normalizer) {
  std::size_t content_bytes = 0;
  for (const auto& [id, token] : tokens_) content_bytes += token.content.size();
  Budget budget(content_bytes);
  for (auto& [id, token] : tokens_) {
    if (token.normalized) token.content = normalizer.apply(token.content, budget);
    AddedTokenTrie& trie = token.normalized ? normalized_ : raw_;
    trie.add(id, token);
  }
}

}  // namespace cleave::tokenizer
