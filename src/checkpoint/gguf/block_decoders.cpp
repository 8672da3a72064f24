#include "checkpoint/gguf/block_decoders.hpp"

#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "checkpoint/gguf/ggml_blocks.hpp"

namespace cleave::checkpoint {
namespace {

/// Reads regions of a matrix of ggml's blocks of type `Stored`, each of which is one or two of `encoding`.
template <typename Stored, WeightEncoding encoding>
struct BlockReader {
  using Unpacked = decltype(Stored{}.unpack());
  static constexpr const EncodingInfo& kInfo = info_of(encoding);
  static constexpr std::int64_t kStoredValues = sizeof(Unpacked::codes);
  static constexpr std::int64_t kValues = kInfo.block.values;
  static constexpr std::int64_t kCodeBytes = value_bytes(encoding, kValues);

  std::int64_t cols;
  ReadBytes read;
  std::string name;

  Codes operator()(const Region& region) const {
    const std::int64_t stride = cols / kStoredValues;
    std::vector<Stored> stored(region.rows * stride);
    read(region.first_row * stride * static_cast<std::int64_t>(sizeof(Stored)),
         std::as_writable_bytes(std::span(stored)));

    const std::int64_t row_bytes = value_bytes(encoding, region.cols);
    // A last block that is cut is written whole, and its rest is overwritten by the next row.
    Codes codes{std::vector<std::uint8_t>(region.rows * row_bytes + kCodeBytes),
                std::vector<float>(region.rows * ceil_div(region.cols, kValues) * kInfo.scales_per_block())};
    float* scales = codes.scales.data();
    const std::int64_t end_col = region.first_col + region.cols;
    for (std::int64_t row = 0; row < region.rows; ++row) {
      std::uint8_t* bytes = &codes.bytes[row * row_bytes];
      for (std::int64_t col = region.first_col; col < end_col;) {
        const Unpacked block = stored[row * stride + col / kStoredValues].unpack();
        if (!std::isfinite(block.scale + block.minimum))
          throw Error("{} holds a scale that is not finite", name);
        for (std::int64_t first = col % kStoredValues; first < kStoredValues && col < end_col;
             first += kValues, col += kValues, bytes += kCodeBytes) {
          write_codes(block, first, bytes);
          scales = write_scales(block, first / kInfo.group.values, scales);
        }
      }
    }
    codes.bytes.resize(region.rows * row_bytes);
    return codes;
  }

  static void write_codes(const Unpacked& block, std::int64_t first, std::uint8_t* __restrict out) {
    const std::uint8_t* codes = block.codes + first;
    if constexpr (kInfo.codes.codebook.values > 0) {
      std::memcpy(out, block.words + first / 4, kCodeBytes);
    } else if constexpr (kInfo.codes.bits == 4) {
      for (std::int64_t i = 0; i < kCodeBytes; ++i) out[i] = codes[2 * i] | codes[2 * i + 1] << 4;
    } else {
      std::memcpy(out, codes, kCodeBytes);
    }
  }

  static float* write_scales(const Unpacked& block, std::int64_t first_group, float* out) {
    *out++ = block.scale;
    if (kInfo.block.minimum != ScaleType::none) *out++ = block.minimum;
    for (std::int64_t group = first_group; group < first_group + kInfo.groups(); ++group) {
      const int scale = block.group_scales[group] + block.bias;
      if (kInfo.group.scale != ScaleType::none)
        *out++ = static_cast<float>(kInfo.group.scale == ScaleType::odd4 ? 2 * scale + 1 : scale);
      if (kInfo.group.minimum != ScaleType::none) *out++ = block.group_minimums[group];
    }
    return out;
  }
};

template <typename Stored, WeightEncoding encoding>
StoredMatrix matrix_of(std::int64_t rows, std::int64_t cols, ReadBytes read, std::string name) {
  BlockReader<Stored, encoding> reader{cols, std::move(read), std::move(name)};
  return StoredMatrix::quantized(rows, cols, encoding, {1, scale_block(encoding), std::move(reader)});
}

struct BlockDecoder {
  std::uint32_t ggml_type;
  decltype(&matrix_of<ggml::Q4_0, WeightEncoding::q4_0>) open;
};

constexpr BlockDecoder kBlockDecoders[] = {
    {2, matrix_of<ggml::Q4_0, WeightEncoding::q4_0>},
    {3, matrix_of<ggml::Q4_1, WeightEncoding::q4_1>},
    {6, matrix_of<ggml::Q5_0, WeightEncoding::q5_0>},
    {7, matrix_of<ggml::Q5_1, WeightEncoding::q5_1>},
    {8, matrix_of<ggml::Q8_0, WeightEncoding::q8_0>},
    {10, matrix_of<ggml::Q2_K, WeightEncoding::q2_k>},
    {11, matrix_of<ggml::Q3_K, WeightEncoding::q3_k>},
    {12, matrix_of<ggml::Q4_K, WeightEncoding::q4_k>},
    {13, matrix_of<ggml::Q5_K, WeightEncoding::q5_k>},
    {14, matrix_of<ggml::Q6_K, WeightEncoding::q6_k>},
    {16, matrix_of<ggml::IQ2_XXS, WeightEncoding::iq2_xxs>},
    {17, matrix_of<ggml::IQ2_XS, WeightEncoding::iq2_xs>},
    {18, matrix_of<ggml::IQ3_XXS, WeightEncoding::iq3_xxs>},
    {20, matrix_of<ggml::Q4_0, WeightEncoding::iq4_nl>},
    {21, matrix_of<ggml::IQ3_S, WeightEncoding::iq3_s>},
    {22, matrix_of<ggml::IQ2_S, WeightEncoding::iq2_s>},
    {23, matrix_of<ggml::IQ4_XS, WeightEncoding::iq4_xs>},
    {39, matrix_of<ggml::MXFP4, WeightEncoding::mxfp4>},
};

}  // namespace

StoredMatrix decode_matrix(std::uint32_t ggml_type, std::int64_t rows, std::int64_t cols, ReadBytes read,
                           std::string name) {
  const auto* decoder = std::ranges::find(kBlockDecoders, ggml_type, &BlockDecoder::ggml_type);
  expect(decoder != std::end(kBlockDecoders), "a decoder for every quantised type that the parser accepts");
  return decoder->open(rows, cols, std::move(read), std::move(name));
}

}  // namespace cleave::checkpoint
