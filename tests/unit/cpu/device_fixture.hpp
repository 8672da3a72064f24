#pragma once

#include <array>
#include <memory>
#include <ostream>
#include <random>
#include <vector>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "cpu/instruction_sets.hpp"
#include "cpu/matrix.hpp"
#include "tensor/device.hpp"

namespace cleave {

namespace cpu {
inline void PrintTo(const InstructionSet& set, std::ostream* out) { *out << set.name; }
}  // namespace cpu

/// On either side of every vector, panel and block width.
inline constexpr std::array kSizes = {1, 7, 63, 64, 65, 129, 200};
inline constexpr std::array kFloatingTypes = {DType::float32, DType::bfloat16, DType::float16};

std::vector<cpu::InstructionSet> native_and_emulated_sets();

/// Runs a test on each instruction set. Its tensors are unaligned views with a margin of NaN all around,
/// which spoils a result that reads it and is checked for stray writes at the end.
class DeviceOps : public testing::TestWithParam<cpu::InstructionSet> {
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
  std::unique_ptr<const Weight> pack(const Matrix& matrix, WeightFormat format,
                                     std::span<const float> bias = {});
  Matrix linear(const Matrix& x, const Weight& weight);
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
