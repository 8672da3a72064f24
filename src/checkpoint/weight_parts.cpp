#include "checkpoint/weight_parts.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace cleave::checkpoint {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

/// A suffix with a dot replaces a name's ".weight", and any other follows the name.
struct PartSuffix {
  Spelling spelling;
  WeightPart WeightParts::* part;
  std::string_view suffix;
};

/// By Spelling.
constexpr std::array<std::string_view, 3> kCodesSuffixes = {"", "_packed", ".qweight"};

constexpr auto kPartSuffixes = std::to_array<PartSuffix>({
    {Spelling::plain, &WeightParts::scales, "_scale_inv"},
    {Spelling::plain, &WeightParts::scales, "_scale"},
    {Spelling::plain, &WeightParts::scales, ".scale"},
    {Spelling::plain, &WeightParts::zero_points, "_zero_point"},
    {Spelling::plain, &WeightParts::zero_points, "_offset"},
    {Spelling::plain, &WeightParts::tensor_scale, "_scale_2"},
    {Spelling::packed, &WeightParts::scales, "_scale"},
    {Spelling::packed, &WeightParts::zero_points, "_zero_point"},
    {Spelling::packed, &WeightParts::tensor_scale, "_global_scale"},
    {Spelling::packed, &WeightParts::group_index, "_g_idx"},
    {Spelling::packed, &WeightParts::shape, "_shape"},
    {Spelling::qweight, &WeightParts::scales, ".scales"},
    {Spelling::qweight, &WeightParts::zero_points, ".qzeros"},
    {Spelling::qweight, &WeightParts::group_index, ".g_idx"},
    {Spelling::qweight, &WeightParts::spare_bias, ".bias"},
});

std::string_view suffix_of_codes(Spelling spelling) { return kCodesSuffixes[static_cast<int>(spelling)]; }

Spelling spelling_of(std::string_view stored) {
  for (const Spelling spelling : {Spelling::packed, Spelling::qweight}) {
    if (stored.ends_with(suffix_of_codes(spelling))) return spelling;
  }
  return Spelling::plain;
}

void add_name(std::string_view weight, std::string_view suffix, std::vector<std::string>& names) {
  if (suffix.starts_with('.')) {
    if (!weight.ends_with(kWeightSuffix)) return;
    weight.remove_suffix(kWeightSuffix.size());
  }
  names.push_back(std::string(weight).append(suffix));
}

bool is_all_zeros(TensorEntry entry) {
  entry.hasher = nullptr;
  std::vector<std::byte> bytes(entry.bytes);
  entry.read_bytes(0, bytes);
  return std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes);
}

}  // namespace

WeightParts::WeightParts(const TensorEntry& stored, const FindTensor& find)
    : codes(stored), spelling(spelling_of(stored.name)) {
  const std::string weight = name_of_weight(codes.name);
  for (const PartSuffix& row : kPartSuffixes) {
    WeightPart& part = this->*row.part;
    if (row.spelling != spelling || part.entry != nullptr) continue;
    add_name(weight, row.suffix, part.names);
    if (!part.names.empty()) part.entry = find(part.names.back());
  }
}

const TensorEntry& WeightParts::require(const WeightPart& part, std::string_view what) const {
  if (part.entry != nullptr) return *part.entry;
  throw codes.error(fmt::format("has the type {}, but is missing its {}: there is no {}", codes.dtype_name,
                                what, fmt::join(part.names, " or ")));
}

std::vector<std::string> WeightParts::names() const {
  std::vector<std::string> names;
  for (const WeightPart* part : {&scales, &zero_points, &group_index, &shape}) {
    if (part->entry != nullptr) names.push_back(part->entry->name);
  }
  if (tensor_scale.entry != nullptr && has_float8_scales()) names.push_back(tensor_scale.entry->name);
  if (spare_bias.entry != nullptr && is_all_zeros(*spare_bias.entry)) names.push_back(spare_bias.entry->name);
  return names;
}

std::vector<std::string> names_of_codes(const std::string& name) {
  std::vector<std::string> names;
  for (const std::string_view suffix : kCodesSuffixes) add_name(name, suffix, names);
  return names;
}

std::string name_of_weight(const std::string& stored) {
  const std::string_view suffix = suffix_of_codes(spelling_of(stored));
  std::string name = stored.substr(0, stored.size() - suffix.size());
  if (suffix.starts_with('.')) name += kWeightSuffix;
  return name;
}

bool holds_codes(const TensorEntry& entry) {
  return spelling_of(entry.name) != Spelling::plain || entry.dtype_name == "F8_E4M3" ||
         entry.dtype_name == "I8" || entry.dtype_name == "U8";
}

std::vector<std::string> possible_names_of_parts(const std::string& stored) {
  const std::string weight = name_of_weight(stored);
  std::vector<std::string> names;
  for (const PartSuffix& row : kPartSuffixes) {
    if (row.spelling == spelling_of(stored)) add_name(weight, row.suffix, names);
  }
  return names;
}

}  // namespace cleave::checkpoint
