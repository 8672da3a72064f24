#include "text/tokenizer/tiktoken.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/strings.hpp"
#include "base/utf8.hpp"
#include "text/tokenizer/byte_spelling.hpp"
#include "text/tokenizer/unicode.hpp"

namespace cleave::tokenizer::tiktoken {
namespace {

constexpr TokenId kReservedIds = 256;
constexpr std::size_t kMaxTokenBytes = Merges::kMaxTokenBytes / 2;  // ByteLevel may double them

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view digits = text.substr(0, text.find_last_not_of('=') + 1);
  if (text.size() % 4 != 0 || text.size() - digits.size() > 2) return std::nullopt;
  std::string bytes;
  unsigned bits = 0;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    const std::size_t value = kDigits.find(digits[i]);
    if (value == std::string_view::npos) return std::nullopt;
    bits = (bits & 0xFF) << 6 | value;
    if (i % 4 != 0) bytes += static_cast<char>(bits >> (6 - 2 * (i % 4)));
  }
  return bytes;
}

void add_rank(std::string_view line, Vocabulary& vocabulary, std::vector<bool>& is_taken) {
  const std::optional<std::string> bytes = from_base64(take_prefix(line, line.find_first_of(" \t")));
  const std::optional<TokenId> rank = parse_number<TokenId>(trimmed(line));
  if (!bytes || !rank) throw Error("it must have a token in base64, a space and a rank");
  if (*rank < 0 || *rank >= kIdLimit - kReservedIds)
    throw Error("the rank must be from 0 to {}, but is {}", kIdLimit - kReservedIds - 1, *rank);
  if (bytes->size() > kMaxTokenBytes) throw Error("the token has more than {} bytes", kMaxTokenBytes);
  if (*rank >= std::ssize(is_taken)) is_taken.resize(*rank + 1);
  if (is_taken[*rank]) throw Error("an earlier token has the rank {} too", *rank);
  is_taken[*rank] = true;
  const std::string token = to_byte_level(*bytes);
  if (vocabulary.find(token)) throw Error("an earlier line has the same token");
  vocabulary.add(token, *rank);
}

/// Python's `isspace`, which also counts the four ASCII separators.
bool is_python_space(std::string_view character) {
  return trim_start(character).empty() || (character[0] >= '\x1c' && character[0] <= '\x1f');
}

/// Kimi hands tiktoken a text in slices, as that overflows its stack on a long run of white space or of other
/// characters. No word crosses a cut, so the cuts show in the ids.
std::vector<Match> slices(std::string_view text, Budget& /*budget*/) {
  constexpr int kMaxCharacters = 400'000 / kLimitDivisor;
  constexpr int kMaxRun = 25'000 / kLimitDivisor;
  std::vector<Match> found;
  int run = 0;
  bool was_space = false;
  for (std::size_t at = 0, count = 0; at < text.size(); ++count) {
    const std::string_view character = text.substr(at, first_character(text.substr(at)).size);
    const bool is_space = is_python_space(character);
    run = is_space == was_space ? run + 1 : 1;
    was_space = is_space;
    if (run > kMaxRun || count % kMaxCharacters == 0) {
      found.push_back({at, at});
      run = 1;
    }
    at += character.size();
    found.back().end = at;
  }
  return found;
}

/// Spells the tokens as ByteLevel does.
Vocabulary read_ranks(const std::filesystem::path& file) {
  const std::string text = read_text_file(file);
  Vocabulary vocabulary;
  std::vector<bool> is_taken;
  std::size_t number = 0;
  for (std::string_view rest = text; !rest.empty(); take_prefix(rest, 1)) {
    const std::string_view line = trimmed(take_prefix(rest, rest.find('\n')));
    ++number;
    try {
      if (!line.empty()) add_rank(line, vocabulary, is_taken);
    } catch (const Error& error) {
      throw Error("{}, line {}: {}", file.string(), number, error.what());
    }
  }
  // The special tokens' ids start at the number of ranks.
  if (const auto gap = std::find(is_taken.begin(), is_taken.end(), false); gap != is_taken.end())
    throw Error("{} has no token of rank {}", file.string(), gap - is_taken.begin());
  for (int byte = 0; byte < 256; ++byte) {
    if (!vocabulary.find(to_byte_level(std::string(1, static_cast<char>(byte)))))
      throw Error("{} has no token for the byte 0x{:02X}", file.string(), byte);
  }
  return vocabulary;
}

/// The named tokens, and a placeholder for each reserved id that they leave out.
std::map<TokenId, AddedToken> special_tokens(const std::map<TokenId, AddedToken>& named, TokenId first_id) {
  std::map<TokenId, AddedToken> tokens;
  // tiktoken matches every one of them literally, whatever its other flags say.
  for (const auto& [id, token] : named) tokens.try_emplace(id, token.content, token.special);
  for (TokenId id = first_id; id < first_id + kReservedIds; ++id)
    tokens.try_emplace(id, fmt::format("<|reserved_token_{}|>", id), /*is_special=*/true);
  std::set<std::string_view> seen;
  for (const auto& [id, token] : tokens) {
    if (id < first_id || id >= kIdLimit) {
      throw Error("tokenizer_config.json adds the token {}, but the ids after those of {} are {} to {}", id,
                  kFile, first_id, kIdLimit - 1);
    }
    if (token.content.empty() || !seen.insert(token.content).second)
      throw Error("in tokenizer_config.json, the added token {} is empty, or the same as another", id);
  }
  return tokens;
}

}  // namespace

Components read(const std::filesystem::path& file, const std::map<TokenId, AddedToken>& named) {
  Vocabulary ranks = read_ranks(file);
  std::map<TokenId, AddedToken> added = special_tokens(named, static_cast<TokenId>(ranks.size()));
  Merges merges(ranks, [](TokenId id) { return id; });
  return {BpeModel(std::move(ranks), std::move(merges), {.ignore_merges = true}), Normalizer(Field(Json())),
          PreTokenizer(word_patterns()), std::move(added), Decoder(Field(Json{{"type", "ByteLevel"}}))};
}

std::vector<Pattern> word_patterns() {
  // Kimi writes these two as intersections, which PCRE2 lacks: the letters and marks that are not Han, less
  // those of the other case. Here they are the complements of all else.
  constexpr std::string_view kUpper = R"([^\p{Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])";
  constexpr std::string_view kLower = R"([^\p{Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])";
  constexpr std::string_view kLead = R"([^\r\n\p{L}\p{N}]?)";
  constexpr std::string_view kEnding = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?";
  constexpr std::string_view kOthers = R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  return {slices, regex_pattern(fmt::format(R"(\p{{Han}}+|{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4})", kLead, kUpper,
                                            kLower, kEnding, kOthers))};
}

}  // namespace cleave::tokenizer::tiktoken
