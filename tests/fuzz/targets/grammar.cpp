// Compiles a client's JSON schema, or takes an encoded grammar as from a peer, and follows it with a reply.

#include <nlohmann/json.hpp>

#include "fuzz/target.hpp"
#include "text/grammar/builder.hpp"
#include "text/grammar/matcher.hpp"
#include "text/tokenizer/byte_spelling.hpp"

namespace cleave::fuzz {
namespace {

enum InputPart { schema, choices, encoded };

constexpr TokenId kStop = 260;
constexpr int kVocabSize = 262;

/// A token for each byte, four longer ones, the stop token and a special tag.
const tokenizer::Tokenizer& tokenizer() {
  static const tokenizer::Tokenizer loaded = [] {
    OrderedJson vocab = {{"\":", 256}, {"ab", 257}, {"10", 258}, {"Ã©\"", 259}};
    for (int byte = 0; byte < 256; ++byte)
      vocab[tokenizer::to_byte_level(std::string(1, static_cast<char>(byte)))] = byte;
    place_file("tokenizer.json",
               fmt::format(R"({{"model": {{"vocab": {}, "merges": []}}, "decoder": {{"type": "ByteLevel"}},
        "added_tokens": [{{"id": 260, "content": "<end>", "special": true}},
                         {{"id": 261, "content": "<p>", "special": true}}]}})",
                           vocab.dump()));
    return tokenizer::Tokenizer::load(folder());
  }();
  return loaded;
}

std::string compile(const std::string& text, bool in_tags) {
  const auto document = parse_json<OrderedJson>(text, "the schema");
  grammar::Builder builder(tokenizer());
  return builder.encode(
      in_tags ? builder.tagged_object(document, "schema", {"<p>", ">", "=", "</p>", "\n", "", {{"</p>"}}})
              : builder.json_value(document, "schema"));
}

/// Each byte of `picks` picks a token. Returns the reply, if it comes to its end.
std::optional<std::string> follow(const std::string& program, std::string_view picks) {
  static grammar::GrammarCache grammars(grammar::ordinary_token_bytes(tokenizer(), kVocabSize));
  grammar::Matcher matcher(grammars, program, {kStop});
  std::string reply;
  for (const unsigned char pick : picks.substr(0, 64)) {
    const grammar::TokenMask& mask = matcher.allowed();
    std::vector<TokenId> allowed;
    for (TokenId id = 0; id < kVocabSize; ++id) {
      if ((mask[id / 64] >> id % 64 & 1) != 0) allowed.push_back(id);
    }
    expect(!allowed.empty(), "no dead end");
    if (std::ranges::count(allowed, kStop) > 0 && pick % 2 == 0) return reply;
    const TokenId token = std::ranges::count(allowed, pick) > 0 ? pick : allowed[pick % allowed.size()];
    if (token == kStop) return reply;
    matcher.advance(token);
    reply += tokenizer().token_bytes(token);
  }
  return std::nullopt;
}

void run(const Parts& parts) {
  if (!parts[encoded].empty()) {
    follow(parts[encoded], parts[choices]);
    return;
  }
  const bool in_tags = parts[choices].starts_with('<');
  const std::optional<std::string> reply = follow(compile(parts[schema], in_tags), parts[choices]);
  if (reply && !in_tags) expect(OrderedJson::accept(*reply), "a reply that is JSON");
}

std::string small_program() {
  grammar::Builder builder(tokenizer());
  const grammar::Rule word = builder.choice({builder.text("ab"), builder.markup("a<p>")});
  return builder.encode(builder.sequence({builder.repeat(word, 1), builder.optional(builder.text("!"))}));
}

std::vector<Parts> seeds() {
  const std::string object = R"({"type": "object", "required": ["a"], "additionalProperties": false,
      "properties": {"a": {"type": ["string", "null"], "minLength": 1, "maxLength": 3}, "b": {"enum": [1, "x", [true]]}}})";
  return {
      {object, R"({"a":"x","b":1}  )"},
      {object, "<a>x</p>\n<b=1</p>  "},
      {R"({"type": "number", "minimum": -1.5, "exclusiveMaximum": 20})", "-1.25  "},
      {R"({"allOf": [{"type": "integer", "multipleOf": 3}, {"maximum": 100}, true]})", "33  "},
      {R"j({"type": "string", "pattern": "^(?!b)(a|[b-dé])+\\d{1,2}$"})j", R"("ab1"  )"},
      {R"({"oneOf": [{"type": "string", "format": "date"}, {"const": 0.5}]})", R"("2020-01-01"  )"},
      {R"({"type": "object", "propertyNames": {"pattern": "^a"}, "additionalProperties": {"type": "boolean"}})",
       R"({"a":true}  )"},
      {R"({"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"type": "null"},
          {"type": "array", "prefixItems": [{"$ref": "#"}], "items": {"$ref": "#/$defs/a"}, "maxItems": 2}]}}})",
       "[[null],null]  "},
      {"", "abab!  ", small_program()},
  };
}

constexpr std::string_view kWords =
    R"j($ref $id # #/ ~1 additionalItems allOf anyOf oneOf not const enum exclusiveMinimum format items minItems )j"
    R"j(minProperties maxProperties multipleOf pattern patternProperties required type uniqueItems array boolean integer )j"
    R"j(null number object string date-time duration email hostname ipv4 ipv6 time uri uuid ( ) (?: (?= (?! (?<a> [ [^ ] )j"
    R"j(- | * + ? {2} {9,} {0,99} . ^ $ \ \w \S \b \1 \x41 \u00e9 \ud83d \u{1F600} \p{L} é 😀 </p> ")j";

}  // namespace

const Target& target() {
  static const Target grammars{run, {mutate_json, mutate_bytes, mutate_fields}, seeds(), split(kWords, " ")};
  return grammars;
}

}  // namespace cleave::fuzz
