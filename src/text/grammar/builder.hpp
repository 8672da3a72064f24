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
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::grammar {

/// A piece of a grammar. It belongs to the Builder that made it, and may be used any number of times.
enum class Part : std::int32_t {};

/// An object written as one element for each property: `open` NAME `before_text` TEXT `close` for a string,
/// which is not escaped, and `open` NAME `before_json` JSON `close` for any other value. All are markup.
struct TagFormat {
  std::string open;
  std::string before_text;
  std::string before_json;
  std::string close;
  std::string separator;  // between two elements
};

/// Puts together what a reply must look like. A schema that cannot be enforced, or that nothing satisfies,
/// throws an Error that begins with its `origin`; so does a grammar that grows too large.
class Builder {
 public:
  explicit Builder(tokenizer::Tokenizer tokenizer);
  ~Builder();

  /// These bytes, in any ordinary tokens.
  Part text(std::string_view bytes);
  /// The same, but whatever the tokenizer reads as a special token must be that token.
  Part markup(std::string_view text);
  /// Any text, or none, such that a `marker` that follows it is the first. The marker is not included.
  Part text_before(std::string_view marker) { return text_before({&marker, 1}); }
  /// The same for each of several markers.
  Part text_before(std::span<const std::string_view> markers);

  Part sequence(const std::vector<Part>& parts);
  Part choice(const std::vector<Part>& parts);
  Part optional(Part part);
  /// `part` must not match the empty text.
  Part repeat(Part part, std::int64_t min, std::optional<std::int64_t> max = std::nullopt);

  /// Any JSON object.
  Part json_object();
  /// JSON that satisfies `schema`, with the properties in the schema's order.
  Part json_value(const OrderedJson& schema, std::string_view origin);
  /// The same, but only an object, as the arguments of a tool are.
  Part json_object(const OrderedJson& schema, std::string_view origin,
                   Strictness strictness = Strictness::strict);
  /// The same object in tags. One without properties is the empty text.
  Part tagged_object(const OrderedJson& schema, std::string_view origin, const TagFormat& format,
                     Strictness strictness = Strictness::strict);

  /// For `GenerationRequest::grammar`.
  std::string encode(Part root) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// For `Settings::token_bytes`: by id, and empty for a special token.
std::vector<std::string> ordinary_token_bytes(const tokenizer::Tokenizer& tokenizer, int vocab_size);

}  // namespace cleave::grammar
