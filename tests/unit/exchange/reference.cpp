#include "exchange/reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace cleave::reference {
namespace {

template <typename T>
void append(Bytes& bytes, T value) {
  for (const std::byte byte : std::as_bytes(std::span(&value, 1))) bytes.push_back(byte);
}

Bytes quantize(std::span<const float> row) {
  float largest = 0;
  for (const float value : row) largest = std::max(largest, std::abs(value));
  const float multiplier = largest > 0 ? 127 / largest : 0;
  Bytes bytes;
  for (const float value : row) append(bytes, static_cast<std::int8_t>(std::nearbyint(value * multiplier)));
  append(bytes, largest > 0 ? 1 / multiplier : 0.0F);
  return bytes;
}

Bytes encode(std::span<const float> row, DType dtype) {
  if (dtype == DType::int8) return quantize(row);
  Bytes bytes;
  for (const float value : row) {
    if (dtype == DType::float32) append(bytes, value);
    if (dtype == DType::bfloat16) append(bytes, to_bfloat16(value));
    if (dtype == DType::float16) append(bytes, to_float16(value));
  }
  return bytes;
}

std::vector<float> decode(const Bytes& bytes, DType dtype, int cols) {
  std::vector<float> row(cols);
  if (dtype != DType::int8) {
    widen(dtype, bytes.data(), row);
    return row;
  }
  float scale = 0;
  std::memcpy(&scale, &bytes[cols], sizeof scale);
  for (int col = 0; col < cols; ++col) row[col] = static_cast<std::int8_t>(bytes[col]) * scale;
  return row;
}

float fake_expert(int expert, float x) { return x * (1 + expert / 32.0F) + (expert % 7 - 3) / 64.0F; }

float random_unit(std::mt19937_64& random) { return static_cast<float>(random() >> 40) * 0x1p-24F; }

float random_value(int token, int col, std::mt19937_64& random) {
  if (token % 11 == 3) return 0;
  if (token % 11 == 4) return col == 0 ? 127 : col % 200 - 100.5F;
  return std::ldexp(random_unit(random) - 0.5F, token % 13 - 8);
}

int random_expert(BatchShape shape, int turn, std::mt19937_64& random) {
  if (shape.routing == Routing::balanced) return turn % shape.experts;
  if (shape.routing == Routing::sparse) return turn % std::min(shape.per_token, shape.experts);
  const double unit = random_unit(random);
  return static_cast<int>(shape.experts * (shape.routing == Routing::skewed ? std::pow(unit, 8) : unit));
}

}  // namespace

Batch::Batch(BatchShape batch_shape, int from, int at_layer, std::uint64_t seed)
    : shape(batch_shape), sender(from), layer(at_layer), routes{shape.per_token} {
  std::mt19937_64 random(random_bits(random_bits(seed, sender), layer));
  for (int token = 0; token < shape.tokens; ++token) {
    for (int col = 0; col < shape.cols; ++col) values.push_back(random_value(token, col, random));
    for (int k = 0; k < shape.per_token; ++k) {
      routes.experts.push_back(random_expert(shape, sender + token * shape.per_token + k, random));
      routes.weights.push_back(random_unit(random) - 0.25F);
    }
  }
}

std::span<const float> Batch::row(int token) const {
  return std::span(values).subspan(std::int64_t{token} * shape.cols, shape.cols);
}

std::span<const int> Batch::experts_of(int token) const {
  return std::span(routes.experts).subspan(std::int64_t{token} * shape.per_token, shape.per_token);
}

std::vector<int> tokens_for(const Batch& batch, std::span<const int> holder_of_expert, int holder) {
  const auto is_held = [&](int expert) { return holder_of_expert[expert] == holder; };
  std::vector<int> tokens;
  for (int token = 0; token < batch.shape.tokens; ++token) {
    if (std::ranges::any_of(batch.experts_of(token), is_held)) tokens.push_back(token);
  }
  return tokens;
}

Share share_of(const Batch& batch, std::span<const int> tokens, std::span<const int> holder_of_expert,
               int holder, DType item_dtype) {
  Share share;
  for (const int token : tokens) share.rows.push_back(encode(batch.row(token), item_dtype));
  for (int expert = 0; expert < batch.shape.experts; ++expert) {
    if (holder_of_expert[expert] != holder) continue;
    for (int row = 0; row < std::ssize(tokens); ++row) {
      for (const int chosen : batch.experts_of(tokens[row])) {
        if (chosen != expert) continue;
        share.experts.push_back(expert);
        share.row_of_route.push_back(row);
      }
    }
  }
  return share;
}

std::vector<float> combined(const Batch& batch, exchange::wire::Format format) {
  std::vector<float> sums;
  for (int token = 0; token < batch.shape.tokens; ++token) {
    const Bytes sent = encode(batch.row(token), format.item_dtype());
    for (const float x : decode(sent, format.item_dtype(), format.cols)) {
      float sum = 0;
      for (int route = token * batch.shape.per_token; const int expert : batch.experts_of(token)) {
        const float term = round_to(format.dtype, fake_expert(expert, x)) * batch.routes.weights[route++];
        sum += term;
      }
      sums.push_back(sum);
    }
  }
  return sums;
}

std::vector<Bytes> rows_of(Tensor rows) {
  std::vector<Bytes> all;
  for (int row = 0; row < rows.rows; ++row) {
    Bytes& bytes = all.emplace_back(rows.row(row), rows.row(row) + row_bytes(rows.dtype, rows.cols));
    if (rows.dtype == DType::int8) bytes.erase(bytes.begin() + rows.cols, bytes.end() - sizeof(float));
  }
  return all;
}

void run_fake_experts(const Share& share, DType item_dtype, Tensor results) {
  for (int route = 0; route < results.rows; ++route) {
    std::vector<float> row = decode(share.rows.at(share.row_of_route.at(route)), item_dtype, results.cols);
    for (float& value : row) value = fake_expert(share.experts.at(route), value);
    std::ranges::copy(encode(row, results.dtype), results.row(route));
  }
}

Tensor view_of(const std::vector<float>& values, int cols) {
  auto* data = reinterpret_cast<std::byte*>(const_cast<float*>(values.data()));
  return Tensor::contiguous(data, DType::float32, static_cast<int>(values.size()) / cols, cols);
}

std::int64_t count_differences(std::span<const float> got, std::span<const float> wanted) {
  std::int64_t differences = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    differences += std::bit_cast<std::uint32_t>(got[i]) != std::bit_cast<std::uint32_t>(wanted[i]);
  }
  return differences;
}

}  // namespace cleave::reference
