#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/json.hpp"

// An earlier call hits the prefix cache only if its arguments are spelled as the model spelled them.
namespace cleave::chat {

/// As `tojson` writes it, and so as a model that learnt from a template does.
std::string template_json(const OrderedJson& value);

/// Returns `arguments` as they are, unless a client has plainly parsed and written them again: without any
/// white space, or with all but ASCII escaped. Then `template_json` is the best guess.
std::string as_generated(std::string_view arguments);

struct Argument {
  std::string name;
  OrderedJson value;
  std::string json;  // the value, as generated
};

/// Nothing unless `arguments` are a JSON object.
std::optional<std::vector<Argument>> split_arguments(std::string_view arguments);

}  // namespace cleave::chat
