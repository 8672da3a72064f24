#include "gguf/tensor_type.hpp"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

namespace cleave::gguf {
namespace {

struct TypeName {
  std::uint32_t id;
  std::string_view name;
};

constexpr auto kRetiredTypes = std::to_array<TypeName>({{4, "Q4_2"},
                                                        {5, "Q4_3"},
                                                        {31, "Q4_0_4_4"},
                                                        {32, "Q4_0_4_8"},
                                                        {33, "Q4_0_8_8"},
                                                        {36, "IQ4_NL_4_4"},
                                                        {37, "IQ4_NL_4_8"},
                                                        {38, "IQ4_NL_8_8"}});

/// Those that ik_llama.cpp writes to files. A name that ends in R4 or R8 interleaves that many rows.
constexpr auto kIkTypes = std::to_array<TypeName>(
    {{133, "Q6_0"},     {134, "IQ1_BN"},    {135, "IQ2_BN"},     {137, "IQ2_K"},     {138, "IQ3_K"},
     {139, "IQ4_K"},    {140, "IQ5_K"},     {141, "IQ6_K"},      {144, "IQ4_KS"},    {145, "IQ2_KS"},
     {146, "IQ4_KSS"},  {151, "Q8_KV"},     {152, "IQ5_KS"},     {153, "IQ2_KT"},    {154, "IQ3_KT"},
     {155, "IQ4_KT"},   {156, "IQ3_KS"},    {157, "IQ2_KL"},     {158, "IQ1_KT"},    {202, "Q4_0_R8"},
     {206, "Q5_0_R4"},  {208, "Q8_0_R8"},   {210, "Q2_K_R4"},    {211, "Q3_K_R4"},   {212, "Q4_K_R4"},
     {213, "Q5_K_R4"},  {214, "Q6_K_R4"},   {216, "IQ2_XXS_R4"}, {217, "IQ2_XS_R4"}, {218, "IQ3_XXS_R4"},
     {219, "IQ1_S_R4"}, {220, "IQ4_NL_R4"}, {221, "IQ3_S_R4"},   {222, "IQ2_S_R4"},  {223, "IQ4_XS_R8"},
     {229, "IQ1_M_R4"}, {230, "BF16_R16"},  {233, "Q6_0_R4"},    {335, "IQ2_BN_R4"}, {337, "IQ2_K_R4"},
     {338, "IQ3_K_R4"}, {339, "IQ4_K_R4"},  {340, "IQ5_K_R4"},   {344, "IQ4_KS_R4"}, {352, "IQ5_KS_R4"},
     {353, "MXFP4_R8"}, {398, "Q8_KV_R8"},  {399, "Q8_K_R8"}});

template <typename Row, std::size_t size>
const Row* find_id(const std::array<Row, size>& table, std::uint32_t id) {
  const auto* row = std::ranges::find(table, id, &Row::id);
  return row == table.end() ? nullptr : row;
}

}  // namespace

const TensorType* find_supported_type(std::uint32_t id) {
  const TensorType* type = find_id(kTensorTypes, id);
  return type != nullptr && type->is_supported ? type : nullptr;
}

std::string describe_type(std::uint32_t id) {
  if (const auto* type = find_id(kTensorTypes, id)) return std::string(type->name);
  if (const auto* type = find_id(kRetiredTypes, id)) return fmt::format("{} (retired)", type->name);
  if (const auto* type = find_id(kIkTypes, id)) return fmt::format("{} (ik_llama.cpp's own)", type->name);
  return fmt::format("number {}", id);
}

std::string supported_type_names() {
  std::vector<std::string_view> names;
  for (const TensorType& type : kTensorTypes) {
    if (type.is_supported) names.push_back(type.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace cleave::gguf
