// Loads a tiktoken.model, and checks that any text comes back from its ids.

#include <fmt/core.h>

#include "base/utf8.hpp"
#include "fuzz/target.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::fuzz {
namespace {

enum Part { ranks, text, config };

/// Every file needs these 256 lines, so mutations are spent on the lines that follow them.
std::string single_bytes() {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string lines;
  for (std::size_t byte = 0; byte < 256; ++byte)
    lines += fmt::format("{}{}== {}\n", kDigits[byte / 4], kDigits[byte % 4 * 16], byte);
  return lines;
}

void run(const Parts& parts) {
  place_file("tiktoken.model", single_bytes() + parts[ranks]);
  place_file("tokenizer_config.json", parts[config]);
  const tokenizer::Tokenizer tokenizer = tokenizer::Tokenizer::load(folder());
  const std::vector<TokenId> ids = tokenizer.encode(parts[text], /*add_special_tokens=*/true);
  expect(tokenizer.decode(ids, /*skip_special_tokens=*/false) == replace_invalid_utf8(parts[text]),
         "the text back from its ids");
}

constexpr const char* kRanks = "YWE= 256\nYWFh 258\nIGE= 257\r\n\n5Lg= 259\n5Lit 260\n";
constexpr const char* kText = "aaaa a[EOS]<think> I'M 中文 1234\r\n<|reserved_token_262|>e\u0301 \xE2\x82";
constexpr const char* kConfig = R"({"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": {
  "261": {"content": "[EOS]", "special": true}, "263": {"content": "<think>", "special": false}}})";

}  // namespace

const Target& target() {
  static const Target tiktoken{run,
                               {mutate_bytes, mutate_bytes, mutate_json},
                               {{kRanks, kText, kConfig}},
                               split("YQ==|YWFhYQ== 261\n|=|====|-1|261|4294967296|\t|\n|é|Ġ|<|lstrip", "|")};
  return tiktoken;
}

}  // namespace cleave::fuzz
