#include "server/core/fields.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "base/strings.hpp"
#include "server/core/api_error.hpp"
#include "text/chat/client_json.hpp"

namespace cleave::core {
namespace {

std::string describe(const OrderedJson& value) {
  if (value.is_array()) return value.empty() ? "an empty list" : "a list";
  if (value.is_object()) return "an object";
  return value.is_string() ? quote(value.get_ref<const std::string&>()) : value.dump();
}

bool is_number_within(const OrderedJson& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
}

// Some clients have only one type of number, and write 16 as 16.0.
bool is_integer_within(const OrderedJson& value, int min, int max) {
  return is_number_within(value, min, max) && std::trunc(value.get<double>()) == value.get<double>();
}

}  // namespace

std::string quote(const std::string& text, std::size_t max_bytes) {
  const OrderedJson start = text.size() > max_bytes ? text.substr(0, max_bytes) + "..." : text;
  return start.dump(-1, ' ', /*ensure_ascii=*/true, OrderedJson::error_handler_t::replace);
}

void refuse_value(std::string_view param, std::string_view wanted, const OrderedJson& value) {
  throw invalid_parameter(param, fmt::format("must be {}, but is {}", wanted, describe(value)));
}

std::vector<TokenId> read_token_list(const OrderedJson& list, std::string_view param, int vocab_size) {
  if (!list.is_array()) refuse_value(param, "a list of token ids", list);
  std::vector<TokenId> ids;
  ids.reserve(list.size());
  for (const OrderedJson& id : list) {
    if (!is_integer_within(id, 0, vocab_size - 1)) {
      throw invalid_parameter(param, fmt::format("holds {}, but the vocabulary's token ids are 0 to {}",
                                                 describe(id), vocab_size - 1));
    }
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

Fields::Fields(std::shared_ptr<const OrderedJson> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

Fields Fields::parse(std::string_view text, std::string_view origin) {
  auto document = std::make_shared<const OrderedJson>(chat::parse_client_json(text, origin));
  if (!document->is_object()) throw Error("{} must be a JSON object, but is {}", origin, describe(*document));
  return {std::move(document), ""};
}

const OrderedJson* Fields::find(std::string_view name) {
  const auto member = object_->find(read_.emplace_back(name));
  return member == object_->end() || member->is_null() ? nullptr : &*member;
}

std::optional<bool> Fields::boolean(std::string_view name) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(name, "true or false");
  return value->get<bool>();
}

std::optional<int> Fields::integer(std::string_view name, int min, int max) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!is_integer_within(*value, min, max)) {
    if (max == kNoLimit && is_number_within(*value, max, HUGE_VAL)) return kNoLimit;
    refuse(name, max == kNoLimit ? fmt::format("an integer of at least {}", min)
                                 : fmt::format("an integer from {} to {}", min, max));
  }
  return value->get<int>();
}

std::optional<float> Fields::number(std::string_view name, float min, float max) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<float>() < min || value->get<float>() > max) {
    refuse(name, fmt::format("a number from {} to {}", min, max));
  }
  return value->get<float>();
}

std::optional<std::uint64_t> Fields::integer64(std::string_view name) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (value->is_number_integer()) return value->get<std::uint64_t>();
  if (!is_integer_within(*value, -kNoLimit, kNoLimit)) refuse(name, "a 64-bit integer");
  return value->get<int>();
}

std::optional<std::string> Fields::string(std::string_view name) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(name, "a string");
  return value->get<std::string>();
}

std::vector<std::string> Fields::strings(std::string_view name) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return {};
  if (value->is_string()) return {value->get<std::string>()};
  if (!value->is_array()) refuse(name, "a string or a list of strings");
  std::vector<std::string> list;
  for (const OrderedJson& item : *value) {
    if (!item.is_string()) refuse_value(fmt::format("{}[{}]", path_of(name), list.size()), "a string", item);
    list.push_back(item.get<std::string>());
  }
  return list;
}

std::vector<std::string> Fields::nonempty_strings(std::string_view name, std::size_t max_count) {
  std::vector<std::string> list = strings(name);
  std::erase(list, "");
  if (list.size() > max_count)
    throw invalid_parameter(path_of(name), fmt::format("may hold at most {} strings", max_count));
  return list;
}

std::optional<std::vector<TokenId>> Fields::tokens(std::string_view name, int vocab_size) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  return read_token_list(*value, path_of(name), vocab_size);
}

std::vector<std::pair<TokenId, float>> Fields::token_weights(std::string_view name, int vocab_size,
                                                             float bound) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return {};
  if (!value->is_object()) refuse(name, "an object from token ids to numbers");
  const std::string param = path_of(name);
  std::map<TokenId, float> weights;
  for (const auto& [key, weight] : value->get_ref<const OrderedJson::object_t&>()) {
    const TokenId id = parse_number<TokenId>(key).value_or(-1);
    if (id < 0 || id >= vocab_size) {
      throw invalid_parameter(param, fmt::format("has the key {}, but the vocabulary's token ids are 0 to {}",
                                                 quote(key), vocab_size - 1));
    }
    if (!is_number_within(weight, -bound, bound)) {
      throw invalid_parameter(param, fmt::format("must hold numbers from {} to {}, but token {} has {}",
                                                 -bound, bound, id, describe(weight)));
    }
    weights[id] = weight.get<float>();
  }
  return {weights.begin(), weights.end()};
}

std::optional<Fields> Fields::object(std::string_view name) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse(name, "an object");
  return Fields({object_, value}, fmt::format("{}{}.", prefix_, name));
}

std::vector<Fields> Fields::objects(std::string_view name, std::size_t max_count) {
  const OrderedJson* value = find(name);
  if (value == nullptr) return {};
  if (!value->is_array()) refuse(name, "a list of objects");
  if (value->size() > max_count)
    throw invalid_parameter(path_of(name), fmt::format("may hold at most {}", max_count));
  std::vector<Fields> list;
  for (const OrderedJson& item : *value) {
    const std::string place = fmt::format("{}[{}]", path_of(name), list.size());
    if (!item.is_object()) refuse_value(place, "an object", item);
    list.push_back(Fields({object_, &item}, place + '.'));
  }
  return list;
}

std::string Fields::required_string(std::string_view name) {
  std::optional<std::string> text = string(name);
  if (!text) refuse(name, "a string");
  return std::move(*text);
}

Fields Fields::required_object(std::string_view name) {
  std::optional<Fields> member = object(name);
  if (!member) refuse(name, "an object");
  return std::move(*member);
}

bool Fields::has_object(std::string_view name) {
  const OrderedJson* value = find(name);
  return value != nullptr && value->is_object();
}

bool Fields::asks_for(std::string_view name, std::string_view no_op) {
  const OrderedJson* value = find(name);
  if (value == nullptr || value->empty()) return false;
  if (*value == false || is_empty_string(*value)) return false;
  return no_op.empty() || *value != parse_json<OrderedJson>(no_op, "a no-op value");
}

std::vector<std::string> Fields::unread() const {
  std::vector<std::string> names;
  for (const auto& member : object_->get_ref<const OrderedJson::object_t&>()) {
    if (std::ranges::find(read_, member.first) == read_.end()) names.push_back(quote(member.first));
  }
  return names;
}

void Fields::refuse(std::string_view name, std::string_view wanted) {
  const OrderedJson* value = find(name);
  if (value == nullptr) throw invalid_parameter(path_of(name), "is required");
  refuse_value(path_of(name), wanted, *value);
}

}  // namespace cleave::core
