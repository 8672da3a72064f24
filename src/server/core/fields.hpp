#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.hpp"
#include "base/token.hpp"

namespace cleave::core {

constexpr int kNoLimit = std::numeric_limits<int>::max();

/// Reads the members of a JSON object by type. Null counts as absent; any other mismatch is an ApiError that
/// names the member.
class Fields {
 public:
  /// `origin` names the text in errors about the whole of it.
  static Fields parse(std::string_view text, std::string_view origin);

  const OrderedJson* find(std::string_view name);
  std::optional<bool> boolean(std::string_view name);
  /// Without a `max`, one that is too large for an int is read as kNoLimit.
  std::optional<int> integer(std::string_view name, int min, int max = kNoLimit);
  std::optional<float> number(std::string_view name, float min, float max);
  /// Any 64-bit integer, signed or not.
  std::optional<std::uint64_t> integer64(std::string_view name);
  std::optional<std::string> string(std::string_view name);
  /// One string or a list of them.
  std::vector<std::string> strings(std::string_view name);
  /// The same, less those that are empty.
  std::vector<std::string> nonempty_strings(std::string_view name, std::size_t max_count = kNoLimit);
  std::optional<std::vector<TokenId>> tokens(std::string_view name, int vocab_size);
  /// An object from token ids to numbers, sorted by id.
  std::vector<std::pair<TokenId, float>> token_weights(std::string_view name, int vocab_size, float bound);
  std::optional<Fields> object(std::string_view name);
  std::vector<Fields> objects(std::string_view name, std::size_t max_count = kNoLimit);
  std::string required_string(std::string_view name);
  Fields required_object(std::string_view name);
  /// Unlike `object`, it does not refuse a member of another type.
  bool has_object(std::string_view name);

  /// Whether the member asks for something: it is there, and is not false, empty or the JSON text `no_op`.
  bool asks_for(std::string_view name, std::string_view no_op = {});
  /// The names of the members that nothing has looked up, quoted and cut short for the log.
  std::vector<std::string> unread() const;

  const OrderedJson& json() const { return *object_; }
  std::string path_of(std::string_view name) const { return prefix_ + std::string(name); }
  /// Throws "'<name>' must be <wanted>, but is <its value>", or that it is required.
  [[noreturn]] void refuse(std::string_view name, std::string_view wanted);

 private:
  Fields(std::shared_ptr<const OrderedJson> object, std::string prefix);

  std::shared_ptr<const OrderedJson> object_;
  std::string prefix_;
  std::vector<std::string> read_;
};

/// Text from a client, made fit for a message or the log: cut short, and in ASCII without control characters.
std::string quote(const std::string& text, std::size_t max_bytes = 60);

/// Throws "'<param>' must be <wanted>, but is <value>".
[[noreturn]] void refuse_value(std::string_view param, std::string_view wanted, const OrderedJson& value);

std::vector<TokenId> read_token_list(const OrderedJson& list, std::string_view param, int vocab_size);

}  // namespace cleave::core
