// Loads the tokenizer of a folder, then answers each line of JSON on standard input with one of its own. A
// line has a `grammar`, as nested lists that name the Builder's functions; `texts` to match; and a number of
// random `walks`, which end with the token `stop`.

#include <algorithm>
#include <exception>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/grammar/builder.hpp"
#include "text/grammar/matcher.hpp"
#include "text/reply/reply_parser.hpp"

namespace cleave::grammar {
namespace {

using Ids = std::vector<TokenId>;

const reply::ToolCallFormat& bare_format(const OrderedJson& call) {
  return call.at(2) == "glm" ? reply::call_formats().glm : reply::call_formats().qwen3_coder;
}

/// The JSON that a client gets for these `bare_arguments`.
std::string parse_arguments(Builder& builder, const OrderedJson& call, const std::string& text) {
  const reply::KnownTools tools{{"f", builder.property_types(call.at(1))}};
  reply::ReplyParser parser(
      {.calls = &bare_format(call), .tools = std::make_shared<reply::KnownTools>(tools)});
  reply::Reply parsed = parser.push(write_calls(bare_format(call), std::vector<reply::Call>{{"f", text}}));
  parsed.append(parser.finish());
  return parsed.calls.at(0).arguments;
}

Rule build(Builder& builder, const OrderedJson& call) {
  const auto name = call.at(0).get<std::string>();
  const auto text = [&](int index) { return call.at(index).get<std::string>(); };
  if (name == "text") return builder.text(text(1));
  if (name == "markup") return builder.markup(text(1));
  if (name == "text_before") return builder.text_before(text(1));
  if (name == "any_object") return builder.json_object();
  if (name == "json_value") return builder.json_value(call.at(1), "schema");
  if (name == "json_object") return builder.json_object(call.at(1), "schema");
  if (name == "tagged_object") {
    return builder.tagged_object(call.at(1), "schema",
                                 {text(2), text(3), text(4), text(5), text(6), "", {{text(5)}}});
  }
  if (name == "bare_arguments") return builder.tagged_object(call.at(1), "schema", bare_format(call).tags);
  if (name == "optional") return builder.optional(build(builder, call.at(1)));
  if (name == "repeat") {
    const auto max = call.size() > 3 ? std::optional(call.at(3).get<std::int64_t>()) : std::nullopt;
    return builder.repeat(build(builder, call.at(1)), call.at(2).get<std::int64_t>(), max);
  }
  std::vector<Rule> parts;
  for (std::size_t i = 1; i < call.size(); ++i) parts.push_back(build(builder, call.at(i)));
  expect(name == "sequence" || name == "choice", "a known call");
  return name == "choice" ? builder.choice(parts) : builder.sequence(parts);
}

bool has(const TokenMask& mask, TokenId id) { return (mask[id / 64] >> id % 64 & 1) != 0; }

/// Checks each token mask against the Earley parser, by trying every token by itself.
class MaskChecker {
 public:
  MaskChecker(GrammarCache& grammars, const std::string& encoded)
      : vocabulary_(grammars.vocabulary()), program_(grammars.decode(encoded)) {}

  void check_and_advance(const TokenMask& mask, TokenId stop, TokenId chosen) {
    for (TokenId id = 0; id < vocabulary_.size(); ++id) {
      const bool fits = id == stop ? parser_.may_end(state_) : after(id) != EarleyParser::kDead;
      expect(has(mask, id) == fits, "a mask of just the tokens that fit");
    }
    state_ = after(chosen);
  }

 private:
  StateId after(TokenId id) {
    StateId state = vocabulary_.is_special(id) ? parser_.after_token(state_, id) : state_;
    for (const char byte : vocabulary_.bytes(id)) state = parser_.after_byte(state, byte);
    return state;
  }

  const Vocabulary& vocabulary_;
  std::shared_ptr<const Program> program_;
  Budget budget_{Count::kUnbounded, ""};
  EarleyParser parser_{*program_, budget_};
  StateId state_ = parser_.start();
};

class Session {
 public:
  Session(const char* folder, int vocab_size)
      : tokenizer_(tokenizer::Tokenizer::load(folder)),
        grammars_(ordinary_token_bytes(tokenizer_, vocab_size)) {}

  OrderedJson answer(const OrderedJson& call) try {
    Builder builder(tokenizer_);
    encoded_ = builder.encode(build(builder, call.at("grammar")));
    stop_ = call.at("stop").get<TokenId>();
    random_.seed(call.at("seed").get<unsigned>());
    std::vector<bool> matched;
    for (const OrderedJson& text : call.at("texts")) matched.push_back(matches(text.get<std::string>()));
    std::vector<Ids> walks(call.at("walks").get<int>());
    for (Ids& ids : walks) ids = walk(/*checks_masks=*/&ids == walks.data());
    std::vector<std::string> parsed;
    if (const OrderedJson& grammar = call.at("grammar"); grammar.at(0) == "bare_arguments") {
      for (const OrderedJson& text : call.at("texts"))
        parsed.push_back(parse_arguments(builder, grammar, text.get<std::string>()));
    }
    return {{"matched", matched}, {"walks", walks}, {"parsed", parsed}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }

 private:
  bool matches(const std::string& text) {
    Matcher matcher(grammars_, encoded_, {stop_});
    for (const TokenId id : tokenizer_.encode(text, /*add_special_tokens=*/false)) {
      if (!has(matcher.allowed(), id)) return false;
      matcher.advance(id);
    }
    return has(matcher.allowed(), stop_);
  }

  /// Ends without the stop token if it gives up.
  Ids walk(bool checks_masks) {
    constexpr std::size_t kMaxTokens = 2000;
    Matcher matcher(grammars_, encoded_, {stop_});
    MaskChecker checker(grammars_, encoded_);
    Ids ids;
    while (ids.size() < kMaxTokens) {
      ids.push_back(choose(matcher.allowed(), ids.size()));
      if (checks_masks) checker.check_and_advance(matcher.allowed(), stop_, ids.back());
      if (ids.back() == stop_) break;
      matcher.advance(ids.back());
    }
    return ids;
  }

  /// Favours punctuation and, as the reply grows, closing brackets and quotes, so that walks end.
  TokenId choose(const TokenMask& mask, std::size_t length) {
    const std::string_view favoured = random_() % 150 < length ? "\"]}<>/" : "\"[]{},:\\.0u";
    Ids all;
    Ids best;
    for (TokenId id = 0; id < grammars_.vocabulary().size(); ++id) {
      if (!has(mask, id)) continue;
      all.push_back(id);
      const std::string_view bytes = grammars_.vocabulary().bytes(id);
      if (bytes.find_first_not_of(favoured) == std::string_view::npos || bytes.ends_with('>'))
        best.push_back(id);
    }
    expect(!all.empty(), "no dead end");
    const Ids& pool = best.empty() || random_() % (length + 20) < 14 ? all : best;
    return pool[random_() % pool.size()];
  }

  tokenizer::Tokenizer tokenizer_;
  GrammarCache grammars_;
  std::string encoded_;
  TokenId stop_ = 0;
  std::mt19937 random_;
};

}  // namespace
}  // namespace cleave::grammar

int main(int argc, char** argv) try {
  cleave::expect(argc == 3, "two arguments, the folder and the size of the vocabulary");
  cleave::grammar::Session session(argv[1], std::stoi(argv[2]));
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << session.answer(cleave::parse_json<cleave::OrderedJson>(line, "the call")).dump() << '\n'
              << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
