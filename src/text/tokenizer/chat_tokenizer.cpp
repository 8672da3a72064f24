#include "text/tokenizer/chat_tokenizer.hpp"

#include <algorithm>
#include <bitset>
#include <functional>
#include <map>
#include <set>

#include "base/strings.hpp"
#include "base/utf8.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/tokenizer/unicode.hpp"

namespace cleave::tokenizer {
namespace {

// Two more noncharacters, used to escape a literal quote mark and a literal escape in a client's text.
constexpr std::string_view kEscape = "\uFDEE";
constexpr std::string_view kEscapedMark = "\uFDEE\uFDEF";
constexpr std::string_view kEscapedEscape = "\uFDEE\uFDEE";

using Words = std::set<std::string, std::less<>>;

std::string_view take_character(std::string_view& text) {
  return take_prefix(text, first_character(text).size);
}

bool is_in_word(std::string_view character) { return is_word_character(first_character(character).code); }

/// The first run of word characters, as `im_end` is of `<|im_end|>`.
std::string_view first_word(std::string_view text) {
  while (!text.empty() && !is_in_word(text)) take_character(text);
  std::string_view rest = text;
  while (!rest.empty() && is_in_word(rest)) take_character(rest);
  return text.substr(0, text.size() - rest.size());
}

/// The first character that is neither in a word nor white space, or nothing.
std::string_view first_symbol(std::string_view text) {
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    if (!is_in_word(character) && !trim_start(character).empty()) return character;
  }
  return {};
}

/// Added tokens include words, runs of spaces and single characters, which are not control tokens.
bool is_markup(std::string_view token) { return count_characters(token) > 1 && !first_symbol(token).empty(); }

std::string with_mark(std::string_view token) {
  std::string marked(take_character(token));
  return marked.append(kQuoteMark).append(token);
}

/// Drops the marks, and restores what was escaped.
std::string without_marks(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    if (character == kEscape && !text.empty()) {
      plain += take_character(text) == kEscape ? kEscape : kQuoteMark;
    } else if (character != kQuoteMark) {
      plain += character;
    }
    plain += take_prefix(text, text.find(kQuoteMark.front()));  // the escape starts with the same byte
  }
  return plain;
}

}  // namespace

struct ChatTokenizer::Tables {
  Tables(std::shared_ptr<const Tokenizer::Pipeline> tokenizer, std::span<const std::string> texts);

  /// Consumes the longest prefix of `text` in which no added token, symbol or mark can begin.
  std::string_view take_ordinary(std::string_view& text) const {
    const auto* end = std::ranges::find_if(text, [&](unsigned char byte) { return first_bytes[byte]; });
    return take_prefix(text, end - text.begin());
  }

  /// Splits a prompt into unquoted control tokens and pieces of other text, and drops the marks.
  template <typename OnControl, typename OnText>
  void scan(std::string_view prompt, const OnControl& on_control, const OnText& on_text) const {
    Budget budget(prompt.size());
    while (!prompt.empty()) {
      const auto token = added_trie.match(prompt, budget);
      const std::string_view piece = prompt.substr(0, token ? token->size : first_character(prompt).size);
      const bool is_quoted = prompt.substr(first_character(prompt).size).starts_with(kQuoteMark);
      prompt.remove_prefix(piece.size());
      if (token && !is_quoted && controls.contains(token->id)) {
        on_control(token->id, piece);
      } else if (piece != kQuoteMark) {
        on_text(piece);
      }
      on_text(take_ordinary(prompt));
    }
  }

  /// BPE merges can also produce a control token. Such a token is replaced by its characters' tokens.
  void append_word(std::string_view word, std::vector<TokenId>& ids, int max_tokens) const {
    const std::size_t start = ids.size();
    pipeline->model.append_word(word, ids, max_tokens);
    const auto is_control = [&](TokenId id) { return controls.contains(id); };
    if (std::none_of(ids.begin() + start, ids.end(), is_control)) return;
    const std::vector<TokenId> merged(ids.begin() + start, ids.end());
    ids.resize(start);
    for (const TokenId id : merged) {
      if (is_control(id) && !pipeline->model.is_fallback(id)) {
        pipeline->model.append_characters(controls.at(id), ids);
      } else {
        ids.push_back(id);
      }
    }
  }

  std::shared_ptr<const Tokenizer::Pipeline> pipeline;
  Words phrases;
  std::map<TokenId, AddedToken> tokens;  // all added tokens, with their content not normalized
  AddedTokenTrie added_trie;             // finds `tokens`
  std::map<TokenId, std::string_view> controls;
  AddedTokenTrie control_trie;
  Words symbols;                 // the first_symbol of each control token
  Words names;                   // the first_word of each control token
  std::bitset<256> first_bytes;  // of every token, symbol and mark
  /// The added tokens, with a mark in each control token. `encode` inverts the prompt's marks, so these match
  /// only unquoted control tokens: not quoted ones, nor any that the normalizer makes of other characters.
  std::unique_ptr<const AddedTokens> marked_tokens;
};

ChatTokenizer::Tables::Tables(std::shared_ptr<const Tokenizer::Pipeline> tokenizer,
                              std::span<const std::string> texts)
    : pipeline(std::move(tokenizer)), phrases(texts.begin(), texts.end()), tokens(pipeline->added.by_id()) {
  for (const auto& [content, id] : pipeline->added.vocabulary()) {
    AddedToken& token = tokens.at(id);
    token.content = content;
    added_trie.add(id, token);
    if (token.special) controls.emplace(id, token.content);
  }
  for (std::string_view phrase : phrases) {
    Budget budget(phrase.size());
    while (!phrase.empty()) {
      const auto token = added_trie.match(phrase, budget);
      if (token && is_markup(tokens.at(token->id).content))
        controls.emplace(token->id, tokens.at(token->id).content);
      phrase.remove_prefix(token ? token->size : 1);
    }
  }
  std::map<TokenId, AddedToken> marked = tokens;
  for (const auto& [id, content] : controls) {
    control_trie.add(id, tokens.at(id));
    symbols.emplace(first_symbol(content));
    names.emplace(first_word(content));
    marked.at(id).content = with_mark(content);
  }
  const auto note_start = [&](std::string_view text) {
    if (!text.empty()) first_bytes.set(static_cast<unsigned char>(text.front()));
  };
  for (const auto& [id, token] : tokens) note_start(token.content);
  std::ranges::for_each(symbols, note_start);
  note_start(kQuoteMark);
  marked_tokens = std::make_unique<const AddedTokens>(std::move(marked), pipeline->normalizer);
}

ChatTokenizer::ChatTokenizer(const Tokenizer& tokenizer, std::span<const std::string> phrases)
    : tables_(std::make_shared<const Tables>(tokenizer.pipeline_, phrases)) {}

std::string ChatTokenizer::quote(std::string_view text, Quoting quoting) const {
  const Tables& tables = *tables_;
  const bool marks_fragments = quoting == Quoting::fragments;
  // A template may build a token around a name, as in `<{{ key }}>`, so names are marked too. The exception
  // is a text that the template compares against, which must stay intact.
  const std::string_view name = marks_fragments ? first_word(text) : std::string_view();
  const bool has_name = !name.empty() && tables.names.contains(name) && !tables.phrases.contains(text);

  Budget budget(text.size());
  std::string quoted;
  quoted.reserve(text.size());
  while (!text.empty()) {
    const bool starts_token = quoting != Quoting::none && tables.control_trie.match(text, budget);
    const bool starts_name = has_name && text.data() == name.data();
    const std::string_view character = take_character(text);
    quoted += character == kQuoteMark ? kEscapedMark : (character == kEscape ? kEscapedEscape : character);
    if (starts_token || starts_name || (marks_fragments && tables.symbols.contains(character)))
      quoted += kQuoteMark;
    if (!has_name || text.data() > name.data()) quoted += tables.take_ordinary(text);
  }
  return quoted;
}

std::vector<TokenId> ChatTokenizer::control_tokens(std::string_view prompt) const {
  std::vector<TokenId> ids;
  tables_->scan(prompt, [&](TokenId id, std::string_view) { ids.push_back(id); }, [](std::string_view) {});
  return ids;
}

std::vector<TokenId> ChatTokenizer::encode(std::string_view prompt, bool add_special_tokens,
                                           int max_tokens) const {
  const Tables& tables = *tables_;
  std::string inverted_prompt;
  inverted_prompt.reserve(prompt.size());
  tables.scan(
      prompt, [&](TokenId, std::string_view token) { inverted_prompt += with_mark(token); },
      [&](std::string_view text) { inverted_prompt += text; });
  const auto append_word = [&](std::string_view word, std::vector<TokenId>& ids) {
    tables.append_word(word, ids, max_tokens);
  };
  return tables.pipeline->encode(
      inverted_prompt, add_special_tokens, max_tokens,
      {.added = *tables.marked_tokens, .restore = without_marks, .append_word = append_word});
}

}  // namespace cleave::tokenizer
