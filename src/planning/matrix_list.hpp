#pragma once

#include <vector>

#include "tensor/device.hpp"

namespace cleave::planning {

/// Weights, by what it takes to multiply a token with them.
struct WeightCost {
  double bytes = 0;
  double parameters = 0;

  WeightCost operator+(const WeightCost& other) const {
    return {bytes + other.bytes, parameters + other.parameters};
  }
  WeightCost operator-(const WeightCost& other) const { return *this + other * -1; }
  WeightCost operator*(double factor) const { return {bytes * factor, parameters * factor}; }
};

/// Notes what a model would load, and reads no matrix.
class MatrixList final : public DeviceMemory {
 public:
  struct Matrix {
    StoredMatrix stored;
    WeightFormat format;

    WeightCost cost() const {
      return {static_cast<double>(packed_bytes(stored, format)),
              static_cast<double>(stored.rows) * static_cast<double>(stored.cols)};
    }
  };

  explicit MatrixList(bool is_gpu = false) : is_gpu_(is_gpu) {}

  const std::vector<Matrix>& matrices() const { return matrices_; }
  /// Of the matrices, and of the small tensors in float32.
  WeightCost total() const { return total_; }

  bool has_kernels_for(WeightEncoding encoding) const override {
    return !is_gpu_ || has_cuda_kernels(encoding);
  }
  void upload(std::span<const float> /*values*/, Tensor /*out*/) override {}

  Buffer allocate(std::int64_t bytes) override {
    total_ = total_ + WeightCost{1, 1.0 / sizeof(float)} * static_cast<double>(bytes);
    return nullptr;
  }

  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> /*bias*/,
                                     WeightFormat format) override {
    total_ = total_ + matrices_.emplace_back(matrix, format).cost();
    return nullptr;
  }

 private:
  bool is_gpu_;
  std::vector<Matrix> matrices_;
  WeightCost total_;
};

}  // namespace cleave::planning
