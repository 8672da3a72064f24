#include "base/json.hpp"

#include <map>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"

namespace cleave::inline base {
namespace {

// The parser needs no stack, but copying, comparing and printing a document recurse.
constexpr int kMaxDepth = 128;

bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  const auto is_too_deep = [&](char c) {
    if (c == ']' || c == '}') --depth;
    return (c == '[' || c == '{') && ++depth > kMaxDepth;
  };
  return find_outside_strings(text, is_too_deep) != std::string_view::npos;
}

/// A SAX handler that builds an OrderedJson. The library's own searches an object for each new key, and
/// copies its members whenever it grows, so a request of a few megabytes would take hours.
class OrderedBuilder {
 public:
  OrderedBuilder() { open(); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(OrderedJson::binary_t& /*value*/) { return false; }  // Text has none.
  bool start_array(std::size_t /*size*/) { return open(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool end_array() { return add(close().values); }

  /// A repeated key keeps its first place and takes its last value.
  bool key(std::string& name) {
    Level& level = levels_.back();
    level.next = level.places.try_emplace(std::move(name), level.values.size()).first->second;
    return true;
  }

  bool end_object() {
    Level level = close();
    std::vector<const std::string*> keys(level.values.size());
    for (const auto& [name, place] : level.places) keys[place] = &name;
    OrderedJson::object_t members;
    members.reserve(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) members.emplace_back(*keys[i], std::move(level.values[i]));
    return add(std::move(members));
  }

  template <typename Exception>
  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/, const Exception& error) {
    throw Exception(error);
  }

  OrderedJson take_document() { return std::move(levels_.front().values.front()); }

 private:
  /// An array or object that is still open. The outermost holds the document.
  struct Level {
    std::vector<OrderedJson> values;
    std::map<std::string, std::size_t> places;
    std::size_t next = 0;
  };

  bool open() {
    levels_.emplace_back();
    return true;
  }

  Level close() {
    Level level = std::move(levels_.back());
    levels_.pop_back();
    return level;
  }

  bool add(OrderedJson value) {
    Level& level = levels_.back();
    if (level.next == level.values.size()) level.values.emplace_back();
    level.values[level.next++] = std::move(value);
    return true;
  }

  std::vector<Level> levels_;
};

template <typename Document>
Document build(std::string_view text) {
  if constexpr (std::is_same_v<Document, OrderedJson>) {
    OrderedBuilder builder;
    OrderedJson::sax_parse(text, &builder);
    return builder.take_document();
  } else {
    return Document::parse(text);
  }
}

}  // namespace

template <typename Document>
Document parse_json(std::string_view text, std::string_view origin) {
  if (nests_too_deeply(text)) throw Error("{} nests more than {} levels deep", origin, kMaxDepth);
  try {
    return build<Document>(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.kind.id] cause"
    throw Error("{} is not valid JSON: {:.200}", origin, message.substr(message.find(' ') + 1));
  }
}

template Json parse_json<Json>(std::string_view, std::string_view);
template OrderedJson parse_json<OrderedJson>(std::string_view, std::string_view);

Json read_json_object(const std::filesystem::path& path) {
  Json document = parse_json(read_text_file(path), path.string());
  if (!document.is_object()) {
    throw Error("{} must hold a JSON object, but holds a JSON {}", path.string(), document.type_name());
  }
  return document;
}

std::string dump_json(const OrderedJson& document) {
  return document.dump(-1, ' ', /*ensure_ascii=*/false, OrderedJson::error_handler_t::replace);
}

bool is_empty_string(const OrderedJson& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

std::string escape_json(std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  std::string json;
  for (const char c : text) {
    if (const std::size_t at = kEscaped.find(c); at != std::string_view::npos) {
      json += {'\\', kLetters[at]};
    } else if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  return json;
}

}  // namespace cleave::inline base
