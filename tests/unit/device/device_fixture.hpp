#pragma once

#include <array>
#include <functional>
#include <memory>
#include <ostream>
#include <random>
#include <string>
#include <vector>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "device/matrix.hpp"
#include "tensor/device.hpp"

namespace cleave {

struct TestedDevice {
  std::string name;
  std::function<std::unique_ptr<Device>(int threads)> make;
  std::string obstacle;       // why it cannot run here, or empty
  bool has_same_bits = true;  // in any batch
};

inline void PrintTo(const TestedDevice& device, std::ostream* out) { *out << device.name; }

/// Each program that has this suite defines it.
std::vector<TestedDevice> devices_to_test();

/// On either side of every vector, panel and block width.
inline constexpr std::array kSizes = {1, 7, 63, 64, 65, 129, 200};
inline constexpr std::array kFloatingTypes = {DType::float32, DType::bfloat16, DType::float16};

/// Runs a test on each Device. Its tensors are unaligned views with a margin of NaN all around,
/// which spoils a result that reads it and is checked for stray writes at the end.
class DeviceOps : public testing::TestWithParam<TestedDevice> {
 protected:
  void SetUp() override;
  void TearDown() override;

  Device& device() { return *device_; }
  /// Replaces the device. What the old one made must not be used again.
  void use_threads(int threads);

  /// Normally distributed.
  Matrix random(int rows, int cols, double deviation = 1);
  /// The numbers below `count`, in a random order.
  std::vector<int> shuffled(int count);

  /// Full of NaN.
  Tensor blank(int rows, int cols, DType type = DType::float32);
  Tensor upload(const Matrix& matrix, DType type = DType::float32);
  Matrix download(Tensor tensor);
  /// Of a contiguous tensor, as they lie in the Device's memory. They pass as float32, which is only copied.
  std::vector<std::byte> bytes_of(Tensor tensor);
  Tensor upload_bytes(std::span<const std::byte> bytes, DType type, int rows, int cols);
  std::unique_ptr<const Weight> pack(const Matrix& matrix, WeightFormat format,
                                     std::span<const float> bias = {});
  Matrix linear(const Matrix& x, const Weight& weight);
  /// A call for each row, as some Devices round the activations of many.
  Matrix linear_by_row(const Matrix& x, const Weight& weight);
  /// For the same rows from different batches: the same bits, if the Device promises those. Otherwise they
  /// may differ by a few roundings to `activation_type` of a row's largest value.
  testing::AssertionResult agrees(const Matrix& actual, const Matrix& expected,
                                  DType activation_type = DType::float32);
  void run_expert(const ExpertGroup& group) { device_->experts({&group, 1}); }

 private:
  struct Allocation {
    Buffer buffer;
    Tensor with_margin;
  };

  void check_margins();

  std::unique_ptr<Device> device_;
  std::vector<Allocation> allocations_;
  std::mt19937 generator_{1};
};

testing::AssertionResult is_within(const Matrix& actual, const Reference& expected);
/// Any NaN matches any other: processors differ in which bits they give one.
testing::AssertionResult same_bits(const Matrix& actual, const Matrix& expected);

}  // namespace cleave
