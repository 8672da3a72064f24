#include "text/jinja/from_json.hpp"

#include <cstdint>

#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "text/jinja/limits.hpp"

namespace cleave::jinja {
namespace {

/// `count` is the number of values converted so far. A Value is many times larger than its JSON text, so the
/// size limit is checked along the way.
template <typename Document>
Value convert(const Document& json, std::size_t& count) {
  check_byte_count(++count * sizeof(Value));
  if (json.is_string()) return json.template get_ref<const std::string&>();
  if (json.is_boolean()) return json.template get<bool>();
  if (json.is_number_unsigned()) return json.template get<std::uint64_t>();
  if (json.is_number_integer()) return json.template get<std::int64_t>();
  if (json.is_number_float()) return json.template get<double>();
  if (json.is_array()) {
    Items items;
    for (const Document& item : json) items.push_back(convert(item, count));
    return items;
  }
  if (!json.is_object()) return Value::none();
  Dict dict;
  for (const auto& [key, value] : json.template get_ref<const typename Document::object_t&>()) {
    dict.set(key, convert(value, count));
  }
  return dict;
}

template <typename Document>
Value convert(const Document& json) {
  std::size_t count = 0;
  return convert(json, count);
}

}  // namespace

Value from_json(const OrderedJson& json) { return convert(json); }

Dict read_optional_dict(const std::filesystem::path& path) {
  return is_listed(path) ? convert(read_json_object(path)).as_dict() : Dict();
}

}  // namespace cleave::jinja
