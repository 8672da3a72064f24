#include "text/chat/call_arguments.hpp"

#include <utility>

#include "base/strings.hpp"
#include "text/chat/client_json.hpp"
#include "text/jinja/from_json.hpp"
#include "text/jinja/printing.hpp"
#include "text/reply/scanner.hpp"

namespace cleave::chat {
namespace {

bool is_reserialized(std::string_view json, const OrderedJson& value) {
  const auto is_space = [](char c) { return reply::kWhiteSpace.find(c) != std::string_view::npos; };
  return find_outside_strings(json, is_space) == std::string_view::npos ||
         json == jinja::to_json(jinja::from_json(value), {.ensure_ascii = true});
}

/// The text of each member's value. `object` must be valid.
std::vector<std::string_view> value_texts(std::string_view object) {
  std::vector<std::string_view> texts;
  int depth = 0;
  const auto ends_value = [&](char c) {
    if (c == '{' || c == '[') ++depth;
    if (c == '}' || c == ']') --depth;
    return depth < 0 || (depth == 0 && c == ',');
  };
  while (true) {
    const std::size_t colon = find_outside_strings(object, [](char c) { return c == ':'; });
    if (colon == std::string_view::npos) return texts;
    object.remove_prefix(colon + 1);
    texts.push_back(trimmed(take_prefix(object, find_outside_strings(object, ends_value))));
  }
}

}  // namespace

std::string template_json(const OrderedJson& value) { return jinja::to_json(jinja::from_json(value), {}); }

std::string as_generated(std::string_view arguments) {
  const std::optional<OrderedJson> value = try_parse_client_json(arguments);
  return value && is_reserialized(arguments, *value) ? template_json(*value) : std::string(arguments);
}

std::optional<std::vector<Argument>> split_arguments(std::string_view arguments) {
  std::optional<OrderedJson> object = try_parse_client_json(arguments);
  if (!object || !object->is_object()) return std::nullopt;
  const std::vector<std::string_view> texts = value_texts(arguments);
  // There are more texts than members if a key repeats.
  const bool keeps_texts = texts.size() == object->size() && !is_reserialized(arguments, *object);
  std::vector<Argument> split;
  for (auto& [name, value] : object->get_ref<OrderedJson::object_t&>()) {
    std::string json = keeps_texts ? std::string(texts[split.size()]) : template_json(value);
    split.push_back({name, std::move(value), std::move(json)});
  }
  return split;
}

}  // namespace cleave::chat
