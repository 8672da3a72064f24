#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/arithmetic.hpp"
#include "checkpoint/checkpoint.hpp"

namespace cleave {
namespace {

/// One value for each random byte.
using Levels = std::array<float, 256>;

Levels uniform_levels(double mean, double deviation, DType dtype) {
  constexpr double kDeviationOfBytes = 73.9;
  Levels levels{};
  for (int byte = 0; byte < std::ssize(levels); ++byte) {
    levels[byte] = round_to(dtype, static_cast<float>(mean + deviation * (byte - 127.5) / kDeviationOfBytes));
  }
  return levels;
}

// Embeddings have unit variance and attention adds little, so that what a router sees depends on the token.
// Were attention to dominate, every token would choose the same few experts.
Levels levels_for(const std::string& name, const Shape& shape, DType dtype) {
  if (name.ends_with(".bias")) return uniform_levels(0, 0.02, dtype);
  if (shape.size() == 1) return uniform_levels(1, 0, dtype);
  if (name.ends_with("embed_tokens.weight")) return uniform_levels(0, 1, dtype);
  const double gain = name.ends_with("o_proj.weight") ? 0.3 : 1;
  return uniform_levels(0, gain / std::sqrt(shape.back()), dtype);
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

class DummyCheckpoint final : public Checkpoint {
 public:
  explicit DummyCheckpoint(DType dtype) : dtype_(dtype) {}

  bool contains(const std::string& /*name*/) const override { return true; }
  DType main_dtype() const override { return dtype_; }

  StoredMatrix tensor(const std::string& name, const Shape& shape) const override {
    const std::uint64_t key = std::accumulate(name.begin(), name.end(), std::uint64_t{0}, random_bits);
    const std::int64_t rows = std::reduce(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies{});
    return {rows, shape.back(), dtype_, std::bind_front(fill, key, levels_for(name, shape, dtype_))};
  }

 private:
  DType dtype_;
};

}  // namespace

std::unique_ptr<Checkpoint> make_dummy_checkpoint(const Config& config) {
  const std::string key = config.has("dtype") ? "dtype" : "torch_dtype";
  const std::optional<DType> dtype = dtype_named(config.text(key, "float32"));
  if (!dtype || dtype == DType::int8) throw config.error(key, "it must be float32, bfloat16 or float16");
  return std::make_unique<DummyCheckpoint>(*dtype);
}

}  // namespace cleave
