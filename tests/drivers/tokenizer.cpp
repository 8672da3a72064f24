// Loads the tokenizer of a folder, then answers each line of JSON on standard input with one of its own.
// Text that may be invalid UTF-8 travels as a list of bytes.

#include "text/tokenizer/tokenizer.hpp"

#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/utf8.hpp"
#include "text/tokenizer/incremental_decoder.hpp"

namespace cleave {
namespace {

using Bytes = std::vector<unsigned char>;
using Ids = std::vector<TokenId>;

std::string text_of(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  const auto bytes = value.get<Bytes>();
  return {bytes.begin(), bytes.end()};
}

Json stream(const tokenizer::Tokenizer& tokenizer, const Ids& ids, bool skip_special_tokens,
            const Ids& context) {
  tokenizer::IncrementalDecoder decoder(tokenizer, skip_special_tokens, context);
  Json pieces = Json::array();
  for (const TokenId id : ids) pieces.push_back(decoder.push(id));
  pieces.push_back(decoder.finish());
  return pieces;
}

Json answer(const tokenizer::Tokenizer& tokenizer, const Json& call) {
  const auto name = call.at(0).get<std::string>();
  const Json& input = call.at(1);
  if (name == "encode") return tokenizer.encode(text_of(input), call.at(2).get<bool>());
  if (name == "encode_up_to") return tokenizer.encode(text_of(input), false, call.at(2).get<int>());
  if (name == "decode") return tokenizer.decode(input.get<Ids>(), call.at(2).get<bool>());
  if (name == "stream")
    return stream(tokenizer, input.get<Ids>(), call.at(2).get<bool>(), call.at(3).get<Ids>());
  if (name == "repair") return replace_invalid_utf8(text_of(input));
  if (name == "token_bytes") {
    const std::string bytes = tokenizer.token_bytes(input.get<TokenId>());
    return Bytes(bytes.begin(), bytes.end());
  }
  expect(name == "find", "a known call");
  const auto id = tokenizer.find(text_of(input));
  return id ? Json(*id) : Json();
}

}  // namespace
}  // namespace cleave

int main(int argc, char** argv) try {
  cleave::expect(argc == 2, "one argument, the folder");
  const auto tokenizer = cleave::tokenizer::Tokenizer::load(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    // dump() throws on invalid UTF-8, so every answer is checked for it.
    std::cout << cleave::answer(tokenizer, cleave::parse_json(line, "the call")).dump() << '\n';
  }
  return 0;
} catch (const cleave::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "not a cleave::Error: " << error.what() << '\n';
  return 2;
}
