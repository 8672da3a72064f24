#pragma once

#include <filesystem>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace cleave {

using Json = nlohmann::json;
/// Keeps keys in their written order, which chat templates can see. Lookup is linear: not for large objects.
using OrderedJson = nlohmann::ordered_json;

/// Throws an Error that begins with `origin` if the text is malformed or nested absurdly deep.
template <typename Document = Json>
Document parse_json(std::string_view text, std::string_view origin);

/// Reads a file that must hold one JSON object.
Json read_json_object(const std::filesystem::path& path);

}  // namespace cleave
