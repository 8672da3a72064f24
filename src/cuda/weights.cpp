#include "cuda/weights.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

namespace cleave::cuda {
namespace {

std::int64_t stride_of(WeightEncoding encoding, int cols) {
  constexpr std::int64_t kBurstBytes = 64;
  const EncodingInfo& info = info_of(encoding);
  const std::int64_t scales = info.block.values == 0 ? 1 : ceil_div(cols, info.block.values);
  return round_up(value_bytes(encoding, cols) + scales * size_of(info.block.scale), kBurstBytes);
}

void write_scales(ScaleType type, std::span<const float> scales, std::byte* out) {
  if (type == ScaleType::float32) {
    std::memcpy(out, scales.data(), scales.size_bytes());
    return;
  }
  for (const float scale : scales) *out++ = static_cast<std::byte>(std::bit_cast<std::uint32_t>(scale) >> 23);
}

/// Gives a row of mxfp4 the order that WeightRows describes.
void pair_nibbles(std::span<std::uint32_t> words) {
  for (std::uint32_t& word : words) {
    const std::uint32_t nibbles = (word ^ word >> 4) & 0x00F000F0;
    word ^= nibbles | nibbles << 4;
    const std::uint32_t bytes = (word ^ word >> 8) & 0x0000FF00;
    word ^= bytes | bytes << 8;
  }
}

/// The kernels would decode float8's NaN as 480, so a row that has one gets a scale of NaN.
bool has_nan(std::span<const std::uint8_t> codes) {
  std::uint8_t largest = 0;
  for (const std::uint8_t code : codes) largest = std::max<std::uint8_t>(largest, code & 0x7F);
  return largest == 0x7F;
}

DType activation_type(WeightFormat format) {
  if (format.exact) return DType::float32;
  return is_quantized(format.encoding) ? DType::bfloat16 : dtype_of(format.encoding);
}

}  // namespace

std::unique_ptr<const Weight> WeightUploader::pack(const StoredMatrix& matrix, std::span<const float> bias,
                                                   WeightFormat format) {
  expect(bias.empty() || std::ssize(bias) == matrix.rows, "a bias for each output");
  expect(has_cuda_kernels(format.encoding), "an encoding that the GPU has kernels for");
  const bool keeps_codes = format.keeps_codes_of(matrix);
  const bool is_mxfp4 = format.encoding == WeightEncoding::mxfp4;
  expect(keeps_codes || is_mxfp4 || scale_block(format.encoding) == 0,
         "a format that values can be rounded to");

  auto weight = std::make_unique<GpuWeight>();
  const int outputs = weight->outputs = static_cast<int>(matrix.rows);
  weight->inputs = static_cast<int>(matrix.cols);
  weight->form = {activation_type(format), weight->inputs, format.hadamard};
  weight->can_widen = keeps_codes || is_mxfp4;
  const std::int64_t stride = stride_of(format.encoding, weight->form.padded_inputs());
  weight->memory = queue_.allocate(outputs * stride + static_cast<std::int64_t>(bias.size_bytes()));
  std::byte* const end = weight->memory.get() + outputs * stride;
  auto* const biases = bias.empty() ? nullptr : reinterpret_cast<float*>(end);
  weight->rows = {weight->memory.get(),         stride,         biases, outputs,
                  weight->form.padded_inputs(), format.encoding};
  queue_.copy_in(std::as_bytes(bias), end);

  const std::int64_t staged_row_bytes = keeps_codes ? stride : row_bytes(DType::float32, weight->inputs);
  const auto part_rows = static_cast<int>(ceil_div(32 * kMiB, staged_row_bytes));
  for (int first = 0; first < outputs; first += part_rows) {
    queue_.finish_if_full();
    const WeightRows part = slice_outputs(weight->rows, first, std::min(part_rows, outputs - first));
    if (keeps_codes) {
      weight->can_widen &= upload_codes(matrix, first, part);
    } else {
      upload_values(matrix, first, part, format.hadamard);
    }
  }
  queue_.submit();  // no batch may hold both a weight's writing and its use
  return weight;
}

/// Calls `read(first, count)` for runs of the part's rows, on all threads.
template <typename Read>
void WeightUploader::for_each_strip(const WeightRows& part, const Read& read) {
  const auto strip_rows = static_cast<int>(ceil_div(kMiB / 4, part.stride_bytes));
  pool_.run(ceil_div(part.outputs, strip_rows), [&](int strip, int /*thread*/) {
    read(strip * strip_rows, std::min(strip_rows, part.outputs - strip * strip_rows));
  });
}

bool WeightUploader::upload_codes(const StoredMatrix& matrix, int first_row, const WeightRows& part) {
  const std::span<std::byte> staged = queue_.stage(part.outputs * part.stride_bytes);
  const std::int64_t bytes = value_bytes(part.encoding, matrix.cols);
  const std::int64_t scales = matrix.codes.blocks_in(matrix.cols);
  const std::int64_t padded_bytes = value_bytes(part.encoding, part.padded_inputs);
  const ScaleType scale_type = info_of(part.encoding).block.scale;
  std::atomic<bool> are_powers_of_two = true;
  for_each_strip(part, [&](int first, int count) {
    Codes codes = matrix.codes.read({first_row + first, count, 0, matrix.cols});
    if (scale_type != ScaleType::e8m0 && !std::ranges::all_of(codes.scales, is_e8m0))
      are_powers_of_two = false;
    for (int row = 0; row < count; ++row) {
      std::byte* const out = &staged[(first + row) * part.stride_bytes];
      std::memcpy(out, &codes.bytes[row * bytes], bytes);
      std::memset(out + bytes, 0, part.stride_bytes - bytes);
      if (part.encoding == WeightEncoding::mxfp4)
        pair_nibbles({reinterpret_cast<std::uint32_t*>(out), padded_bytes / sizeof(std::uint32_t)});
      if (part.encoding == WeightEncoding::float8 &&
          has_nan(std::span(codes.bytes).subspan(row * bytes, bytes)))
        codes.scales[row * scales] = NAN;
      write_scales(scale_type, std::span(codes.scales).subspan(row * scales, scales), out + padded_bytes);
    }
  });
  queue_.copy_staged(staged, part.data);
  return are_powers_of_two;
}

void WeightUploader::upload_values(const StoredMatrix& matrix, int first_row, const WeightRows& part,
                                   bool uses_hadamard) {
  const auto cols = static_cast<int>(matrix.cols);
  std::byte* const staged = queue_.stage(part.outputs * row_bytes(DType::float32, cols)).data();
  for_each_strip(part, [&](int first, int count) {
    matrix.read((first_row + first) * matrix.cols,
                std::span(reinterpret_cast<float*>(staged) + first * matrix.cols, count * matrix.cols));
  });
  const Tensor values = Tensor::contiguous(gpu_address_of(staged), DType::float32, part.outputs, cols);
  if (part.encoding != WeightEncoding::mxfp4) {
    const Tensor out{part.data, dtype_of(part.encoding), part.outputs, part.padded_inputs, part.stride_bytes};
    return queue_.move_rows(values, out, uses_hadamard);
  }

  const std::int64_t padded_bytes = part.outputs * row_bytes(DType::float32, part.padded_inputs);
  const Tensor padded =
      Tensor::contiguous(queue_.borrow(padded_bytes), DType::float32, part.outputs, part.padded_inputs);
  queue_.move_rows(values, padded, uses_hadamard);
  queue_.run(RoundToMxfp4{padded, part});
}

}  // namespace cleave::cuda
