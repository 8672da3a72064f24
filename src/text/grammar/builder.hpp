#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "text/grammar/strictness.hpp"
#include "text/reply/call_format.hpp"
#include "text/reply/value_types.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::grammar {

/// A handle to a rule of the grammar. It belongs to the Builder that made it, and may be used many times.
enum class Rule : std::int32_t {};

/// Builds the grammar of a reply from literals, combinators and JSON schemas. A schema that is unsupported or
/// unsatisfiable throws an Error that begins with its `origin`; so does a grammar that grows too large.
class Builder {
 public:
  /// If it `must_be_quick`, it throws NotQuick after about ten milliseconds' work.
  explicit Builder(tokenizer::Tokenizer tokenizer, bool must_be_quick = false);
  ~Builder();

  /// Matches these bytes, however they are split into ordinary (not special) tokens.
  Rule text(std::string_view bytes);
  /// Like `text`, but each special token in the text must be generated as that token.
  Rule markup(std::string_view text);
  /// Free text, possibly empty, up to but not including the first occurrence of `marker`.
  Rule text_before(std::string_view marker) { return text_before({&marker, 1}); }
  /// Free text that could be followed by any one of the markers as its first occurrence.
  Rule text_before(std::span<const std::string_view> markers);
  /// Free text, possibly empty, that starts with none of `prefixes`.
  Rule text_not_starting_with(const std::vector<std::string>& prefixes);

  Rule sequence(const std::vector<Rule>& rules);
  Rule choice(const std::vector<Rule>& rules);
  Rule optional(Rule rule);
  /// `rule` must not match the empty text.
  Rule repeat(Rule rule, std::int64_t min, std::optional<std::int64_t> max = std::nullopt);

  /// Any JSON object.
  Rule json_object();
  /// JSON that satisfies `schema`, with the properties in the schema's order.
  Rule json_value(const OrderedJson& schema, std::string_view origin,
                  Strictness strictness = Strictness::strict);
  /// Like `json_value`, but only objects, as for a tool's arguments.
  Rule json_object(const OrderedJson& schema, std::string_view origin,
                   Strictness strictness = Strictness::strict, Spacing spacing = Spacing::free);
  /// Like `json_object` with Spacing::tojson, but written in `format`, whose tags are matched as by `markup`.
  /// An object without properties is the empty text.
  Rule tagged_object(const OrderedJson& schema, std::string_view origin, const reply::ArgumentTags& format,
                     Strictness strictness = Strictness::strict);

  /// The types that `schema` allows for an object's properties. A schema that cannot be read allows any.
  /// Each schema has a budget of its own, so that the result depends on no other.
  reply::ArgumentTypes property_types(const OrderedJson& schema);

  /// Serializes the grammar for `GenerationRequest::grammar`. A rank loads it as a Program.
  std::string encode(Rule root) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The bytes of each token by id, and none for a special token. Ranks build their Vocabulary from this.
std::vector<std::string> ordinary_token_bytes(const tokenizer::Tokenizer& tokenizer, int vocab_size);

}  // namespace cleave::grammar
