#pragma once

#include <filesystem>

#include "base/json.hpp"
#include "text/jinja/value.hpp"

namespace cleave::jinja {

Value from_json(const OrderedJson& json);

/// The JSON object in a file, or an empty dict if there is no such file.
Dict read_optional_dict(const std::filesystem::path& path);

}  // namespace cleave::jinja
