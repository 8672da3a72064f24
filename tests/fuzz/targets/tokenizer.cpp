// Loads a tokenizer, encodes a text, also as a chat quotes it, and decodes the ids whole and as a stream.

#include "text/tokenizer/tokenizer.hpp"

#include "base/utf8.hpp"
#include "fuzz/target.hpp"
#include "text/tokenizer/chat_tokenizer.hpp"
#include "text/tokenizer/incremental_decoder.hpp"

namespace cleave::fuzz {
namespace {

enum Part { file, text, config };

void check_decoding(const tokenizer::Tokenizer& tokenizer, const std::vector<TokenId>& ids,
                    bool skip_special_tokens) {
  tokenizer::IncrementalDecoder decoder(tokenizer, skip_special_tokens);
  std::string streamed;
  for (const TokenId id : ids) {
    const std::string piece = decoder.push(id);
    expect(piece == replace_invalid_utf8(piece), "whole characters in every piece");
    streamed += piece;
  }
  expect(streamed + decoder.finish() == tokenizer.decode(ids, skip_special_tokens), "one text both ways");
}

void check_quoting(const tokenizer::Tokenizer& tokenizer, const std::string& text) {
  const tokenizer::ChatTokenizer chat(tokenizer, std::span(&text, 1));
  for (const tokenizer::Quoting quoting : {tokenizer::Quoting::tokens, tokenizer::Quoting::fragments}) {
    const std::string quoted = chat.quote(text, quoting);
    expect(chat.control_tokens(quoted).empty(), "no control token in a quoted text");
    chat.encode(text + quoted, /*add_special_tokens=*/false, /*max_tokens=*/64);
  }
}

void run(const Parts& parts) {
  place_file("tokenizer.json", parts[file]);
  place_file("tokenizer_config.json", parts[config]);
  const tokenizer::Tokenizer tokenizer = tokenizer::Tokenizer::load(folder());
  tokenizer.find(parts[text]);
  std::vector<TokenId> ids = tokenizer.encode(parts[text], /*add_special_tokens=*/true);
  std::vector<TokenId> any_ids;
  for (const char byte : std::string_view(parts[text]).substr(0, 64)) any_ids.push_back(byte % 24);
  ids.resize(std::min<std::size_t>(ids.size(), 256));
  const bool decodes = succeeds([&] {
    check_decoding(tokenizer, ids, /*skip_special_tokens=*/false);
    check_decoding(tokenizer, any_ids, /*skip_special_tokens=*/true);
  });
  expect(decodes, "no error once a reply has begun");
  check_quoting(tokenizer, replace_invalid_utf8(parts[text]));
}

constexpr const char* kByteLevel = R"j({
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "Ã": 5, "©": 6, "aa": 7},
            "merges": ["#version: 0.2", "a b", "Ġ ab", "a a"], "ignore_merges": true, "dropout": 0},
  "added_tokens": [{"id": 8, "content": "<s>", "special": true, "lstrip": true, "rstrip": true}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "(?i:'s)|[^\\r\\p{L}]?\\p{L}+|\\p{N}{1,3}|\\s+(?!\\S)"},
     "behavior": "Isolated", "invert": false},
    {"type": "ByteLevel", "add_prefix_space": true, "use_regex": false}]},
  "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"}]},
  "decoder": {"type": "ByteLevel"}})j";

constexpr const char* kByteFallback = R"j({
  "model": {"vocab": {"<unk>": 0, "<s>": 1, "▁": 2, "a": 3, "▁a": 4, "<0xC3>": 5, "<0xA9>": 6, "<0xF0>": 7},
            "merges": [["▁", "a"]], "byte_fallback": true, "unk_token": "<unk>", "fuse_unk": true},
  "added_tokens": [{"id": 1, "content": "<s>", "normalized": true}],
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                     "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})j";

constexpr const char* kMetaspace = R"j({
  "model": {"type": "BPE", "vocab": {"a": 0, "▁": 1, "?": 2, "aa": 3}, "merges": [["a", "a"]], "unk_token": "?"},
  "added_tokens": [{"id": 4, "content": "AB", "single_word": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "Lowercase"},
    {"type": "Strip", "strip_left": true, "strip_right": true},
    {"type": "Replace", "pattern": {"Regex": "(a|\\u00e9)+?$|(?<=a)\\x{20}*"}, "content": "aa"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true},
    {"type": "Digits", "individual_digits": false}, {"type": "Punctuation", "behavior": "Removed"}]},
  "decoder": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true}})j";

constexpr const char* kText = " <s> aaa ab AB's é 1234,\r\n한\u11A7 e\u0301\u0323 İﷺ😀 \xE2\x82";
constexpr const char* kConfig = R"({"added_tokens_decoder": {"9": {"content": "é", "special": false}}})";

constexpr std::string_view kWords =
    R"(NFC NFD NFKC NFKD Lowercase Fuse ByteLevel Punctuation Removed Isolated MergedWithPrevious )"
    R"(MergedWithNext Contiguous always first never String Regex use_regex end_of_word_suffix single_word )"
    R"(lstrip rstrip normalized special a aa <s> <0x80> é Ġ ▁ ﷺ 😀 ( ) (?: (?= (?! (?<= (?<! (?> [ [^ ] && | * + )"
    R"(? {2} {1,} {0,99} } . ^ $ \A \z \Z \s \S \d \C \K \u \u0041 \x{ \p{ \p{Han} \P{M} (a*)* (.|..)+)";

}  // namespace

const Target& target() {
  static const Target tokenizer{run,
                                {mutate_json, mutate_bytes, mutate_json},
                                {{kByteLevel, kText}, {kByteFallback, kText, kConfig}, {kMetaspace, kText}},
                                split(kWords, " ")};
  return tokenizer;
}

}  // namespace cleave::fuzz
