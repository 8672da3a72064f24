#include "text/tokenizer/gguf_splits.hpp"

#include <algorithm>
#include <array>
#include <string>

#include <fmt/format.h>

#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/tiktoken.hpp"
#include "text/tokenizer/unicode.hpp"

// Each split is that of its family's own tokenizer.json, under the name that llama.cpp's converter gives it.
namespace cleave::tokenizer {
namespace {

constexpr std::string_view kWhiteSpaceRuns = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

std::vector<Pattern> gpt2_split() { return {regex_pattern(kGpt2Words)}; }

std::vector<Pattern> starcoder_split() { return {character_pattern(is_number), regex_pattern(kGpt2Words)}; }

/// GPT-4's pattern. Its heirs differ in what counts as a letter, and in how many digits make a word.
Pattern gpt4_words(std::string_view letters, std::string_view digits) {
  return regex_pattern(fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{0}]+|{1}| ?[^\s{0}\p{{N}}]+[\r\n]*|{2})",
      letters, digits, kWhiteSpaceRuns));
}

std::vector<Pattern> llama3_split() { return {gpt4_words(R"(\p{L})", R"(\p{N}{1,3})")}; }
std::vector<Pattern> qwen2_split() { return {gpt4_words(R"(\p{L})", R"(\p{N})")}; }
std::vector<Pattern> qwen35_split() { return {gpt4_words(R"(\p{L}\p{M})", R"(\p{N})")}; }

constexpr std::string_view kLineBreak = R"([\r\n])";
constexpr std::string_view kDeepSeekV1Scripts = R"([\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+)";

std::vector<Pattern> deepseek_coder_split() {
  return {regex_pattern(kLineBreak), regex_pattern(R"(\s?\p{L}+)"), regex_pattern(R"(\s?\p{P}+)"),
          regex_pattern(kDeepSeekV1Scripts), character_pattern(is_number)};
}

std::vector<Pattern> deepseek_v2_split() {
  // The cased letters of an early Unicode version, so no property will do.
  constexpr std::string_view kCasedLetters =
      "A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF"
      "\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5"
      "\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA"
      "\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45"
      "\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE"
      "\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102"
      "\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139"
      "\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3"
      "\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06"
      "\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3"
      "\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF"
      "\U0001E900-\U0001E943";
  return {regex_pattern(kLineBreak),
          regex_pattern(fmt::format(R"(\s?[{}]+)", kCasedLetters)),
          regex_pattern(R"(\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+)"),
          regex_pattern(R"(\s+$)"),
          regex_pattern(kDeepSeekV1Scripts),
          regex_pattern(R"(\p{N}+)")};
}

std::vector<Pattern> deepseek_v3_split() {
  constexpr std::string_view kWords =
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)";
  return {regex_pattern(R"(\p{N}{1,3})"), regex_pattern(R"([\u4E00-\u9FA5\u3040-\u30FF]+)"),
          regex_pattern(fmt::format("{}|{}", kWords, kWhiteSpaceRuns))};
}

using Merging = GgufSplit::Merging;

constexpr auto kSplits = std::to_array<GgufSplit>({
    {.name = "deepseek-coder", .patterns = deepseek_coder_split},
    {.name = "deepseek-llm", .patterns = deepseek_v2_split},
    {.name = "deepseek-r1-qwen", .patterns = qwen2_split, .is_nfc = true},
    {.name = "deepseek-v3", .patterns = deepseek_v3_split},
    {.name = "glm4", .patterns = llama3_split, .merging = Merging::whole_word_first},
    {.name = "glm5", .patterns = llama3_split, .merging = Merging::whole_word_first},
    {.name = "gpt-2", .patterns = gpt2_split},
    {.name = "joyai-llm", .patterns = deepseek_v3_split},
    {.name = "kimi-k2", .patterns = tiktoken::word_patterns, .merging = Merging::by_id},
    {.name = "llama-bpe", .patterns = llama3_split, .merging = Merging::whole_word_first, .adds_bos = true},
    {.name = "llama3", .patterns = llama3_split, .merging = Merging::whole_word_first, .adds_bos = true},
    {.name = "mpt", .patterns = gpt2_split, .is_nfc = true},
    {.name = "olmo", .patterns = gpt2_split, .is_nfc = true},
    {.name = "qwen2", .patterns = qwen2_split, .is_nfc = true},
    {.name = "qwen35", .patterns = qwen35_split},
    {.name = "refact", .patterns = starcoder_split},
    {.name = "smollm", .patterns = starcoder_split},
    {.name = "starcoder", .patterns = starcoder_split},
});

}  // namespace

const GgufSplit& find_split(const gguf::Metadata& metadata) {
  constexpr std::string_view kKey = "tokenizer.ggml.pre";
  const auto name = metadata.get_or<std::string_view>(kKey, "default");
  if (name == "default")
    throw metadata.error(kKey,
                         "does not say how to split text; convert the model again with a current llama.cpp");
  // The converter takes Granite's split for Refact's, as its probe text gives both the same ids.
  const bool is_granite =
      metadata.get_or<std::string_view>("general.architecture", "").starts_with("granite");
  const auto* split =
      std::ranges::find(kSplits, is_granite && name == "refact" ? "gpt-2" : name, &GgufSplit::name);
  if (split != kSplits.end()) return *split;
  std::vector<std::string_view> known(kSplits.size());
  std::ranges::transform(kSplits, known.begin(), &GgufSplit::name);
  throw metadata.error(kKey, fmt::format("is \"{}\", but Cleave implements only {}", gguf::printable(name),
                                         fmt::join(known, ", ")));
}

}  // namespace cleave::tokenizer
