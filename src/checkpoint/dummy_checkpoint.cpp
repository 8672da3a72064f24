#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/elementary.hpp"
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_set.hpp"
#include "checkpoint/quantization_config.hpp"

namespace cleave::checkpoint {
namespace {

constexpr double kDeviationOfBytes = 73.9;

struct Moments {
  double mean = 0;
  double deviation = 0;
};

bool mentions(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != name.npos; });
}

// Embeddings have unit variance and attention adds little, so that what a router sees depends on the token.
// Were attention to dominate, every token would choose the same few experts.
Moments moments_for(std::string_view name, const Shape& shape) {
  if (mentions(name, {"bias", "base", "sink", ".ape"})) return {0, 0.02};
  if (shape.size() == 1) return {1, 0};
  if (mentions(name, {"embed"})) return {0, 1};
  return {0, (mentions(name, {".o_proj.", ".out_proj.", ".wo_b."}) ? 0.3 : 1) / std::sqrt(shape.back())};
}

/// One value for each random byte.
using Levels = std::array<float, 256>;

Levels uniform_levels(Moments moments, DType dtype) {
  Levels levels{};
  for (int byte = 0; byte < std::ssize(levels); ++byte) {
    const double value = moments.mean + moments.deviation * (byte - 127.5) / kDeviationOfBytes;
    levels[byte] = round_to(dtype, static_cast<float>(value));
  }
  return levels;
}

/// Each value depends on its index alone, so every rank sees the same tensor however it is cut.
void fill(std::uint64_t key, const Levels& levels, std::uint64_t first, std::span<float> out) {
  constexpr std::uint64_t kBytes = sizeof(std::uint64_t);
  const auto value_at = [&](std::uint64_t bits, std::uint64_t byte) {
    return levels[(bits >> 8 * byte) & 0xFF];
  };
  for (std::size_t done = 0; done < out.size();) {
    const std::uint64_t index = first + done;
    const std::uint64_t bits = random_bits(key, index / kBytes);
    if (index % kBytes == 0 && done + kBytes <= out.size()) {
#pragma GCC unroll 8
      for (std::uint64_t byte = 0; byte < kBytes; ++byte) out[done++] = value_at(bits, byte);
    } else {
      out[done++] = value_at(bits, index % kBytes);
    }
  }
}

double deviation_of_levels(WeightEncoding encoding) {
  const CodeSet& codes = info_of(encoding).codes;
  if (encoding == WeightEncoding::float8) return 13.6;
  if (codes.bits == 8) return kDeviationOfBytes;
  return encoding == WeightEncoding::mxfp4 || encoding == WeightEncoding::nvfp4 ? 2.93 : 4.61;
}

/// Random codes, with one scale that gives the values about this deviation.
StoredMatrix random_codes(std::uint64_t key, const Shape& shape, WeightEncoding encoding, double deviation) {
  // The masks keep the magnitude of a float8 code between 2 and 30.
  const bool is_float8 = encoding == WeightEncoding::float8;
  const std::uint64_t kept = is_float8 ? 0x9F9F9F9F9F9F9F9F : ~std::uint64_t{0};
  const std::uint64_t added = is_float8 ? 0x4040404040404040 : 0;
  const auto scale = static_cast<float>(
      math::exp2(std::round(math::log(deviation / deviation_of_levels(encoding)) / math::log(2))));
  const std::int64_t per_block = info_of(encoding).scales_per_block();
  const float of_groups = info_of(encoding).has_minimum() ? 8 : 1;  // a zero point, or a scale

  CodeSource source{scale_block(WeightEncoding::float8), scale_block(encoding)};
  source.read = [=](const Region& region) {
    constexpr std::int64_t kBytes = sizeof(std::uint64_t);
    const std::int64_t first = value_bytes(encoding, region.first_col);
    const std::int64_t width = value_bytes(encoding, region.cols);
    Codes codes{{}, std::vector(region.rows * source.blocks_in(region.cols) * per_block, of_groups)};
    for (std::int64_t at = 0; at < std::ssize(codes.scales); at += per_block) codes.scales[at] = scale;
    codes.bytes.reserve(region.rows * width);
    std::vector<std::uint64_t> words(ceil_div(first % kBytes + width, kBytes));
    const auto* start = reinterpret_cast<const std::uint8_t*>(words.data()) + first % kBytes;
    for (std::int64_t row = region.first_row; row < region.first_row + region.rows; ++row) {
      const std::uint64_t row_key = random_bits(key, row);
      std::uint64_t index = first / kBytes;
      for (std::uint64_t& word : words) word = (random_bits(row_key, index++) & kept) | added;
      codes.bytes.insert(codes.bytes.end(), start, start + width);
    }
    return codes;
  };
  return StoredMatrix::quantized(rows_in(shape), shape.back(), encoding, std::move(source));
}

/// A hash-routed layer's table: for each token, distinct experts at equal steps from a random one.
StoredMatrix random_routes(std::uint64_t key, const Shape& shape, std::uint64_t experts) {
  const std::uint64_t top_k = shape.back();
  return {rows_in(shape), shape.back(), WeightEncoding::float32,
          [=](std::uint64_t first, std::span<float> out) {
            for (float& expert : out) {
              const std::uint64_t bits = random_bits(key, first / top_k);
              const std::uint64_t step = 1 + (bits >> 32) % std::max<std::uint64_t>(experts / top_k, 1);
              expert = static_cast<float>((bits % experts + first++ % top_k * step) % experts);
            }
          }};
}

struct CompiledRule {
  WeightEncoding encoding;
  ModuleSet ignored, targets;
};

class DummyCheckpoint final : public Checkpoint {
 public:
  DummyCheckpoint(DType dtype, const Config& config)
      : floating_(encoding_of(dtype)),
        experts_(config.size("n_routed_experts", config.size("num_local_experts", 1))) {
    for (const QuantizationRule& rule : read_quantization(config).rules)
      rules_.push_back({rule.encoding, ModuleSet(rule.ignored), ModuleSet(rule.targets)});
  }

  bool contains(const std::string& /*name*/) const override { return true; }

  StoredMatrix tensor(const std::string& name, const Shape& shape) const override {
    const std::uint64_t key = std::accumulate(name.begin(), name.end(), std::uint64_t{0}, random_bits);
    if (name.ends_with("tid2eid")) return random_routes(key, shape, experts_);
    const WeightEncoding encoding = encoding_for(name, shape);
    const Moments moments = moments_for(name, shape);
    if (is_quantized(encoding)) return random_codes(key, shape, encoding, moments.deviation);
    return {rows_in(shape), shape.back(), encoding,
            std::bind_front(fill, key, uniform_levels(moments, dtype_of(encoding)))};
  }

 private:
  /// As DeepSeek's and Qwen's checkpoints have it.
  WeightEncoding encoding_for(std::string_view name, const Shape& shape) const {
    if (mentions(name, {"hc_", "attn_sink", ".ape", "gate.bias", "correction_bias"}))
      return WeightEncoding::float32;
    if (shape.size() == 1 ||
        mentions(name, {"embed", "gate.", "router", "compress", "weights_proj", "conv1d"}))
      return floating_;
    const std::string module(name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name);
    for (const auto& [encoding, ignored, targets] : rules_) {
      const bool is_target = targets.empty() ? !mentions(name, {"head."}) : targets.contains(module);
      if (is_target && !ignored.contains(module)) return encoding;
    }
    return floating_;
  }

  WeightEncoding floating_;
  int experts_;
  std::vector<CompiledRule> rules_;
};

}  // namespace

std::unique_ptr<Checkpoint> make_dummy_checkpoint(const Config& config) {
  const std::string key = config.has("dtype") ? "dtype" : "torch_dtype";
  const std::optional<DType> dtype = dtype_named(config.text(key, "float32"));
  if (!dtype || is_quantized(*dtype)) throw config.error(key, "it must be float32, bfloat16 or float16");
  return std::make_unique<DummyCheckpoint>(*dtype, config);
}

}  // namespace cleave::checkpoint
