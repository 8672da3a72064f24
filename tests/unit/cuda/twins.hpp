#pragma once

#include <deque>
#include <random>

#include "cpu/cpu_device.hpp"
#include "cuda/gpus.hpp"
#include "device/device_fixture.hpp"
#include "device/weight_formats.hpp"
#include "tensor/scratch.hpp"

namespace cleave {

/// Seeded data on one Device. Unlike those of DeviceOps, its tensors are aligned and have no gaps, as a
/// model's are, and so take the kernels' fast paths.
class Twin {
 public:
  explicit Twin(std::unique_ptr<Device> own) : device_(std::move(own)) {}

  Device* operator->() const { return device_.get(); }

  Tensor upload(const Matrix& values, DType type = DType::float32) {
    device_->upload(values.values, tensors_.emplace_back().reshape(*device_, values.rows, values.cols, type));
    return tensors_.back();
  }
  /// bfloat16 holds them, so that no Device rounds them in its own way.
  Tensor random(int rows, int cols, float deviation = 1, DType type = DType::float32) {
    std::normal_distribution<float> normal(0, deviation);
    return upload(
        rounded(Matrix::of(rows, cols, [&](int, int) { return normal(generator_); }), DType::bfloat16), type);
  }
  Tensor blank(int rows, int cols, DType type = DType::float32) {
    return upload(Matrix(rows, cols, NAN), type);
  }

  std::unique_ptr<const Weight> weight(WeightFormat format, int outputs, int inputs) {
    const std::uint64_t key = generator_();
    if (is_quantized(format.encoding))
      return device_->pack(random_codes(format.encoding, outputs, inputs, key), {}, format);
    const auto read = [=](std::int64_t first, std::span<float> out) {
      for (float& value : out) value = (static_cast<float>(random_bits(key, first++) % 255) - 127) / 1024;
    };
    return device_->pack({outputs, inputs, WeightEncoding::float32, read}, {}, format);
  }
  Expert expert(WeightFormat format, int hidden, int width) {
    return {weight(format, width, hidden), weight(format, width, hidden), weight(format, hidden, width), 7};
  }

  Matrix download(Tensor tensor) {
    Matrix values(tensor.rows, tensor.cols);
    device_->download(tensor, values.values);
    return values;
  }

 private:
  std::unique_ptr<Device> device_;
  std::deque<Scratch> tensors_;
  std::mt19937 generator_{1};
};

/// Within `share` of each row's largest value.
inline testing::AssertionResult is_near(const Matrix& actual, const Matrix& expected, double share) {
  std::vector<double> errors(expected.rows);
  for (int row = 0; row < expected.rows; ++row) errors[row] = share * largest_magnitude(expected, row);
  return is_within(actual, Reference::of(expected.rows, expected.cols, [&](int row, int col) {
                     return Bounded{expected(row, col), errors[row]};
                   }));
}

class OnAGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_obstacle().empty()) GTEST_SKIP() << gpu_obstacle();
  }

  static Twin gpu(bool uses_graphs = true) { return Twin(cuda::open_gpu({.uses_graphs = uses_graphs})); }
  static Twin cpu() { return Twin(cpu::make_device(cpu::choose_instruction_set(), 1)); }
};

}  // namespace cleave
