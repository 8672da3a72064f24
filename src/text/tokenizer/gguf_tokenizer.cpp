#include "text/tokenizer/gguf_tokenizer.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/utf8.hpp"
#include "gguf/tokens.hpp"
#include "text/tokenizer/gguf_splits.hpp"

namespace cleave::tokenizer {
namespace {

constexpr const char* kSpaceMark = "▁";

class GgufTokenizerReader {
 public:
  explicit GgufTokenizerReader(const gguf::Metadata& metadata) : metadata_(metadata), tokens_(metadata) {}

  Components byte_level() const {
    const GgufSplit& split = find_split(metadata_);
    Vocabulary vocabulary = read_tokens();
    const auto by_id = [&](TokenId id) { return is_normal(id) ? std::optional(id) : std::nullopt; };
    Merges merges =
        split.merging == GgufSplit::Merging::by_id ? Merges(vocabulary, by_id) : read_merges(vocabulary);
    return {BpeModel(std::move(vocabulary), std::move(merges),
                     {.ignore_merges = split.merging != GgufSplit::Merging::by_list}),
            normalizer(split.is_nfc, Json::array()),
            PreTokenizer(split.patterns()),
            added_tokens(),
            Decoder(Field(Json{{"type", "ByteLevel"}})),
            post_processor(split.adds_bos)};
  }

  Components sentencepiece() const {
    Vocabulary vocabulary = read_tokens();
    const std::vector<int> ranks = ranks_by_score();
    Merges merges(vocabulary,
                  [&](TokenId id) { return is_normal(id) ? std::optional(ranks[id]) : std::nullopt; });

    // Newer files name the scheme of their Metaspace. The rest put a space before the text, and after every
    // added token, as SentencePiece does.
    const auto scheme = metadata_.find<std::string>("tokenizer.ggml.metaspace.prepend_scheme");
    const bool prepends =
        scheme ? scheme != "never" : metadata_.get_or("tokenizer.ggml.add_space_prefix", true);
    Json rewrites = Json::array(), metaspace;
    if (scheme) {
      if (scheme != "always" && scheme != "first" && scheme != "never")
        throw metadata_.error("tokenizer.ggml.metaspace.prepend_scheme", "must be always, first or never");
      metaspace = {
          {"type", "Metaspace"}, {"replacement", kSpaceMark}, {"prepend_scheme", *scheme}, {"split", false}};
    } else {
      if (prepends) rewrites.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
      rewrites.push_back(replace_step(" ", kSpaceMark));
    }
    const Json decoders = {replace_step(kSpaceMark, " "),
                           {{"type", "ByteFallback"}},
                           {{"type", "Fuse"}},
                           {{"type", "Strip"}, {"content", " "}, {"start", prepends ? 1U : 0U}, {"stop", 0}}};
    return {
        BpeModel(std::move(vocabulary), std::move(merges),
                 {.byte_fallback = true, .fuse_unknown = true, .unknown_id = tokens_.with_role("unknown")}),
        normalizer(/*is_nfc=*/false, std::move(rewrites)),
        PreTokenizer(Field(metaspace)),
        added_tokens(),
        Decoder(Field(Json{{"type", "Sequence"}, {"decoders", decoders}})),
        post_processor(/*adds_bos=*/true)};
  }

 private:
  static Json replace_step(const char* from, const char* to) {
    return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
  }

  bool is_normal(TokenId id) const { return tokens_.by_id()[id].type == gguf::TokenType::normal; }

  /// Unused tokens only pad the vocabulary to the embedding's size.
  Vocabulary read_tokens() const {
    constexpr std::string_view kKey = "tokenizer.ggml.tokens";
    const std::vector<gguf::Token>& tokens = tokens_.by_id();
    if (tokens.empty() || std::ssize(tokens) > kIdLimit)
      throw metadata_.error(kKey, fmt::format("must have from 1 to {} tokens", kIdLimit));
    Vocabulary vocabulary;
    vocabulary.reserve(tokens.size());
    for (TokenId id = 0; id < std::ssize(tokens); ++id) {
      const auto& [text, type] = tokens[id];
      if (type == gguf::TokenType::unused || text.empty()) continue;
      if (text.size() > Merges::kMaxTokenBytes || !is_valid_utf8(text)) {
        throw metadata_.error(kKey, fmt::format("has token {}, which is not UTF-8 of at most {} bytes", id,
                                                Merges::kMaxTokenBytes));
      }
      if (vocabulary.find(text))
        throw metadata_.error(kKey, fmt::format("has \"{}\" twice", gguf::printable(text)));
      vocabulary.add(text, id);
    }
    return vocabulary;
  }

  std::map<TokenId, AddedToken> added_tokens() const {
    std::map<TokenId, AddedToken> added;
    for (TokenId id = 0; id < std::ssize(tokens_.by_id()); ++id) {
      const gguf::Token& token = tokens_.by_id()[id];
      if (token.is_added() && !token.text.empty())
        added.try_emplace(id, std::string(token.text), token.is_special());
    }
    return added;
  }

  Merges read_merges(const Vocabulary& vocabulary) const {
    constexpr std::string_view kKey = "tokenizer.ggml.merges";
    Merges merges;
    for (const std::string_view merge : metadata_.get_array<std::string_view>(kKey)) {
      const std::size_t space = merge.find(' ');
      if (std::ranges::count(merge, ' ') != 1)
        throw metadata_.error(kKey,
                              fmt::format("has \"{}\", which is not two tokens", gguf::printable(merge)));
      // The converter respells some added tokens, and so can leave a merge without its token. It never
      // applies.
      merges.add(merge.substr(0, space), merge.substr(space + 1), vocabulary);
    }
    return merges;
  }

  /// SentencePiece joins the pair whose result has the best score. A file that was converted without its
  /// tokenizer.model has one score for all, and then the order of the ids is what is left of them.
  std::vector<int> ranks_by_score() const {
    constexpr std::string_view kKey = "tokenizer.ggml.scores";
    const std::vector<float> scores = metadata_.get_array<float>(kKey);
    if (scores.size() != tokens_.by_id().size() ||
        std::ranges::any_of(scores, [](float x) { return std::isnan(x); }))
      throw metadata_.error(kKey, "must have a number for each token");
    std::vector<float> sorted = scores;
    std::ranges::sort(sorted, std::greater());
    std::vector<int> ranks(scores.size());
    for (int id = 0; id < std::ssize(ranks); ++id) {
      const auto place = std::ranges::lower_bound(sorted, scores[id], std::greater()) - sorted.begin();
      ranks[id] = sorted.front() == sorted.back() ? id : static_cast<int>(place);
    }
    return ranks;
  }

  Normalizer normalizer(bool is_nfc, Json steps) const {
    if (metadata_.get_or("tokenizer.ggml.normalizer.lowercase", false))
      steps.insert(steps.begin(), Json{{"type", "Lowercase"}});
    if (metadata_.get_or("tokenizer.ggml.normalizer.nfc", is_nfc))
      steps.insert(steps.begin(), Json{{"type", "NFC"}});
    return Normalizer(Field(Json{{"type", "Sequence"}, {"normalizers", std::move(steps)}}));
  }

  PostProcessor post_processor(bool adds_bos) const {
    const auto added = [&](std::string_view role, bool by_default) -> std::vector<TokenId> {
      const std::string key = fmt::format("tokenizer.ggml.add_{}_token", role);
      if (!metadata_.get_or(key, by_default)) return {};
      if (const auto id = tokens_.with_role(role)) return {*id};
      if (metadata_.has(key)) throw metadata_.error(key, "is true, but the file names no such token");
      return {};
    };
    return {added("bos", adds_bos), added("eos", false)};
  }

  const gguf::Metadata& metadata_;
  gguf::Tokens tokens_;
};

}  // namespace

Components read_gguf_tokenizer(const gguf::Metadata& metadata) {
  constexpr std::string_view kKey = "tokenizer.ggml.model";
  const auto model = metadata.get<std::string_view>(kKey);
  if (model == "gpt2") return GgufTokenizerReader(metadata).byte_level();
  if (model == "llama") return GgufTokenizerReader(metadata).sentencepiece();
  throw metadata.error(
      kKey, fmt::format("is \"{}\", but Cleave implements only gpt2 and llama", gguf::printable(model)));
}

}  // namespace cleave::tokenizer
