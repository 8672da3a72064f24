#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/strings.hpp"
#include "checkpoint/gguf/block_decoders.hpp"
#include "checkpoint/gguf/gguf_checkpoint.hpp"

namespace cleave::checkpoint {
namespace {

/// Random blocks of the ggml type behind `encoding`. Without its bit 6, no byte can make a scale infinite.
StoredMatrix random_blocks(const std::string& name, WeightEncoding encoding, std::int64_t rows,
                           std::int64_t cols) {
  const auto* type =
      std::ranges::find(gguf::kTensorTypes, lowered(std::string(name_of(encoding))),
                        [](const gguf::TensorType& row) { return lowered(std::string(row.name)); });
  expect(type != gguf::kTensorTypes.end(), "an encoding that is named after its ggml type");
  const std::uint64_t key = std::accumulate(name.begin(), name.end(), std::uint64_t{0}, random_bits);
  const auto read = [key](std::int64_t at, std::span<std::byte> out) {
    for (std::uint64_t bits = random_bits(key, at / 8); std::byte & byte : out) {
      byte = static_cast<std::byte>(bits >> at % 8 * 8 & 0xBF);
      if (++at % 8 == 0) bits = random_bits(key, at / 8);
    }
  };
  return decode_matrix(type->id, rows, round_up<std::int64_t>(cols, type->block_values), read, name)
      .slice_cols(0, cols);
}

/// Gives every block a scale, and any minimum, of this size. Their random signs keep the values centred.
StoredMatrix with_block_scales(const StoredMatrix& matrix, const std::function<float()>& size) {
  CodeSource source = matrix.codes;
  source.read = [read = matrix.codes.read, &info = info_of(matrix.encoding), size](const Region& region) {
    Codes codes = read(region);
    const float magnitude = size();
    for (auto block = codes.scales.begin(); block != codes.scales.end(); block += info.scales_per_block())
      std::fill_n(block, info.block.count(), std::copysign(magnitude, *block));
    return codes;
  };
  return StoredMatrix::quantized(matrix.rows, matrix.cols, matrix.encoding, std::move(source));
}

float norm_of_first_row(const StoredMatrix& matrix) {
  const std::vector<float> row = matrix.slice_rows(0, 1).read_all();
  return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0F));
}

/// `blocks`, with about the spread of `like`. The scale is a power of two, which every type can hold.
StoredMatrix spread_like(const StoredMatrix& blocks, const StoredMatrix& like) {
  const auto measure = [blocks, like] {
    const float unscaled = norm_of_first_row(with_block_scales(blocks, [] { return 1.0F; }));
    return std::ldexp(1.0F,
                      std::ilogb(std::max(norm_of_first_row(like) / std::max(unscaled, 1.0F), 0x1p-24F)));
  };
  return with_block_scales(
      blocks, [scale = std::async(std::launch::deferred, measure).share()] { return scale.get(); });
}

class DummyGguf final : public Checkpoint {
 public:
  DummyGguf(const std::filesystem::path& file, const Config& config)
      : file_(open_gguf_headers(gguf::FileSet(file), config)),
        floats_(make_dummy_checkpoint(Config(config))) {}

  bool contains(const std::string& name) const override { return file_->contains(name); }

  StoredMatrix tensor(const std::string& name, const Shape& shape) const override {
    const WeightEncoding encoding = file_->tensor(name, shape).encoding;
    StoredMatrix values = floats_->tensor(name, shape);
    if (is_quantized(encoding))
      return spread_like(random_blocks(name, encoding, values.rows, values.cols), values);
    values.encoding = encoding;
    return values;
  }

  DiskTable disk_table(const std::string& name, std::int64_t rows, std::int64_t cols) const override {
    file_->disk_table(name, rows, cols);  // only to check it
    return floats_->disk_table(name, rows, cols);
  }

  std::vector<std::string> stored_names() const override { return file_->stored_names(); }
  std::string name_in_model(const std::string& stored) const override { return file_->name_in_model(stored); }

 private:
  std::unique_ptr<Checkpoint> file_, floats_;
};

}  // namespace

std::unique_ptr<Checkpoint> make_dummy_gguf(const std::filesystem::path& file, const Config& config) {
  return std::make_unique<DummyGguf>(file, config);
}

}  // namespace cleave::checkpoint
