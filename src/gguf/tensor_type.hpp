#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace cleave::gguf {

/// A ggml tensor type. Each row of a tensor is a whole number of blocks.
struct TensorType {
  std::uint32_t id;
  std::string_view name;
  int block_values;
  int block_bytes;
  bool is_supported = false;
};

/// llama.cpp's types. The missing ids have been retired.
inline constexpr auto kTensorTypes = std::to_array<TensorType>({
    {0, "F32", 1, 4, true},
    {1, "F16", 1, 2, true},
    {2, "Q4_0", 32, 18, true},
    {3, "Q4_1", 32, 20, true},
    {6, "Q5_0", 32, 22, true},
    {7, "Q5_1", 32, 24, true},
    {8, "Q8_0", 32, 34, true},
    {9, "Q8_1", 32, 36},
    {10, "Q2_K", 256, 84, true},
    {11, "Q3_K", 256, 110, true},
    {12, "Q4_K", 256, 144, true},
    {13, "Q5_K", 256, 176, true},
    {14, "Q6_K", 256, 210, true},
    {15, "Q8_K", 256, 292},
    {16, "IQ2_XXS", 256, 66, true},
    {17, "IQ2_XS", 256, 74, true},
    {18, "IQ3_XXS", 256, 98, true},
    {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18, true},
    {21, "IQ3_S", 256, 110, true},
    {22, "IQ2_S", 256, 82, true},
    {23, "IQ4_XS", 256, 136, true},
    {24, "I8", 1, 1},
    {25, "I16", 1, 2},
    {26, "I32", 1, 4, true},
    {27, "I64", 1, 8, true},
    {28, "F64", 1, 8},
    {29, "IQ1_M", 256, 56},
    {30, "BF16", 1, 2, true},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {39, "MXFP4", 32, 17, true},
    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
    {42, "Q2_0", 64, 18},
    {43, "F8_E4M3", 1, 1},
});

/// Null unless Cleave reads the type.
const TensorType* find_supported_type(std::uint32_t id);

/// Names any type for an error, as "IQ1_S", "IQ4_KS (ik_llama.cpp's own)" or "number 77".
std::string describe_type(std::uint32_t id);

/// "F32, F16, ...", for an error.
std::string supported_type_names();

}  // namespace cleave::gguf
