#include "text/tokenizer/field.hpp"

#include <cstdint>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace cleave::tokenizer {
namespace {

constexpr std::size_t kMaxSteps = 64;

}  // namespace

Field::Field(const Json* value, std::string path) : value_(value), path_(std::move(path)) {
  // Long paths are shortened: keys can have any length, and every element of a list copies the list's path.
  constexpr std::size_t kEndBytes = 80;
  if (path_.size() <= 3 * kEndBytes) return;
  path_ = replace_invalid_utf8(path_.substr(0, kEndBytes) + "..." + path_.substr(path_.size() - kEndBytes));
}

void Field::read(const std::filesystem::path& file, const std::function<void(const Field&)>& use) {
  const Json root = read_json_object(file);
  try {
    use(Field(&root, ""));
  } catch (const Error& error) {
    throw Error("{}: {}", file.string(), error.what());
  }
}

bool Field::is_set() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_text() const { return is_set() && value_->is_string(); }
bool Field::is_list() const { return is_set() && value_->is_array(); }

Field Field::operator[](std::string_view key) const {
  if (!is_set() || !value_->is_object()) reject_type("an object");
  const auto member = value_->find(key);
  return {member == value_->end() ? nullptr : &*member, (path_.empty() ? "" : path_ + ".").append(key)};
}

std::vector<Field> Field::elements() const {
  if (!is_list()) reject_type("a list");
  std::vector<Field> fields;
  fields.reserve(value_->size());
  for (const Json& element : *value_)
    fields.push_back({&element, fmt::format("{}[{}]", path_, fields.size())});
  return fields;
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  if (!is_set() || !value_->is_object()) reject_type("an object");
  std::vector<std::pair<std::string_view, Field>> fields;
  fields.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    fields.emplace_back(key, Field(&value, fmt::format("{}[\"{}\"]", path_, key)));
  }
  return fields;
}

std::string_view Field::text() const {
  if (!is_text()) reject_type("a string");
  return value_->get_ref<const std::string&>();
}

std::string_view Field::character() const {
  if (text().empty() || first_character(text()).size != text().size()) reject_type("one character");
  return text();
}

bool Field::flag() const {
  if (!is_set() || !value_->is_boolean()) reject_type("true or false");
  return value_->get<bool>();
}

double Field::number() const {
  if (!is_set() || !value_->is_number()) reject_type("a number");
  return value_->get<double>();
}

int Field::integer_below(int limit) const {
  if (!is_set() || !value_->is_number_unsigned() ||
      std::cmp_greater_equal(value_->get<std::uint64_t>(), limit)) {
    reject_type(fmt::format("an integer from 0 to {}", limit - 1));
  }
  return value_->get<int>();
}

TokenId Field::id() const { return integer_below(kIdLimit); }

void Field::reject(std::string_view problem) const { throw Error("{} {}", path_, problem); }

void Field::refuse(std::string_view implemented) const {
  reject(fmt::format("is {}, which is not implemented; Cleave implements {}", describe(), implemented));
}

void Field::reject_type(std::string_view wanted) const {
  reject(fmt::format("must be {}, but is {}", wanted, describe()));
}

std::string Field::describe() const {
  if (value_ == nullptr) return "missing";
  if (value_->is_structured()) return value_->is_array() ? "a list" : "an object";
  return fmt::format("{:.200}", value_->dump());
}

std::vector<Field> flatten_sequence(const Field& component, std::string_view list_key) {
  if (!component.is_set()) return {};
  if (component["type"].text() != "Sequence") return {component};
  std::vector<Field> steps;
  for (const Field& element : component[list_key].elements()) {
    for (Field& step : flatten_sequence(element, list_key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps) component.reject(fmt::format("has more than {} steps", kMaxSteps));
  }
  return steps;
}

}  // namespace cleave::tokenizer
