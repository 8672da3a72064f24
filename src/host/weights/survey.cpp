#include "host/weights/survey.hpp"

#include <algorithm>

namespace cleave::host {
namespace {

/// Stands at both ends of the load: as the device that packs a matrix, and as the supply that this reads.
class Survey final : public checkpoint::TensorSupply, public DeviceMemory {
 public:
  explicit Survey(Mirror& mirror) : mirror_(mirror) {}

  std::set<Piece> take_pieces() { return std::move(pieces_); }

  void read(const checkpoint::TensorEntry& tensor, std::int64_t first_byte,
            std::span<std::byte> out) override {
    if (!is_packing_) return mirror_.read(tensor, first_byte, out);
    note(tensor, first_byte, std::ssize(out));
    std::ranges::fill(out, std::byte{0});
  }

  void keep(const checkpoint::TensorEntry& tensor) override { note(tensor, 0, tensor.bytes); }

  Buffer allocate(std::int64_t /*bytes*/) override { return nullptr; }
  void upload(std::span<const float> /*values*/, Tensor /*out*/) override {}

  layers::WeightPtr pack(const StoredMatrix& matrix, std::span<const float> /*bias*/,
                         WeightFormat /*format*/) override {
    if (matrix.rows == 0 || matrix.cols == 0) return nullptr;
    const std::int64_t stride =
        std::max<std::int64_t>(Piece::kMaxBytes / 4 / value_bytes(matrix.encoding, matrix.cols), 1);
    is_packing_ = true;
    for (std::int64_t row = 0; row < matrix.rows; row += stride) sample(matrix, row * matrix.cols);
    sample(matrix, matrix.rows * matrix.cols - 1);
    is_packing_ = false;
    return nullptr;
  }

 private:
  static void sample(const StoredMatrix& matrix, std::int64_t index) try {
    float value = 0;
    matrix.read(index, {&value, 1});
  } catch (const Error&) {
    return;  // a decoder may refuse the zeros that it gets, but by then it has asked for its bytes
  }

  void note(const checkpoint::TensorEntry& tensor, std::int64_t first_byte, std::int64_t bytes) {
    for (Piece& piece : pieces_of(tensor, first_byte, bytes)) pieces_.insert(std::move(piece));
  }

  Mirror& mirror_;
  std::set<Piece> pieces_;
  bool is_packing_ = false;
};

}  // namespace

std::set<Piece> survey_pieces(const protocol::ModelSource& model, const checkpoint::Config& config,
                              Mirror& mirror, layers::Numerics numerics, const Load& load) {
  const auto survey = std::make_shared<Survey>(mirror);
  load({*checkpoint::open_supplied(model.path, config, survey), *survey, numerics});
  return survey->take_pieces();
}

}  // namespace cleave::host
