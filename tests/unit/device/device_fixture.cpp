#include "device/device_fixture.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <string>

namespace cleave {

namespace {

constexpr int kMarginCols = 17;  // more than the widest vector

/// Fails with what `complain(actual, expected)` says of the first element about which it says anything.
template <typename T, typename Complain>
testing::AssertionResult compare(const Matrix& actual, const Grid<T>& expected, const Complain& complain) {
  if (actual.rows != expected.rows || actual.cols != expected.cols) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  for (int row = 0; row < actual.rows; ++row) {
    for (int col = 0; col < actual.cols; ++col) {
      const std::string complaint = complain(actual(row, col), expected(row, col));
      if (!complaint.empty())
        return testing::AssertionFailure() << fmt::format("[{}, {}]: {}", row, col, complaint);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(, DeviceOps, testing::ValuesIn(devices_to_test()),
                         testing::PrintToStringParamName());

void DeviceOps::SetUp() {
  if (!GetParam().obstacle.empty()) GTEST_SKIP() << GetParam().obstacle;
  use_threads(1);
}

void DeviceOps::TearDown() { check_margins(); }

void DeviceOps::use_threads(int threads) {
  check_margins();
  allocations_.clear();
  device_ = GetParam().make(threads);
}

void DeviceOps::check_margins() {
  for (const auto& [buffer, whole] : allocations_) {
    for (const Tensor margin :
         {whole.slice_rows(0, 1), whole.slice_rows(whole.rows - 1, 1), whole.slice_cols(0, kMarginCols),
          whole.slice_cols(whole.cols - kMarginCols, kMarginCols)}) {
      ASSERT_TRUE(same_bits(download(margin), Matrix(margin.rows, margin.cols, NAN)))
          << "a write outside a tensor";
    }
  }
}

Matrix DeviceOps::random(int rows, int cols, double deviation) {
  std::normal_distribution<float> normal(0, static_cast<float>(deviation));
  return Matrix::of(rows, cols, [&](int, int) { return normal(generator_); });
}

std::vector<int> DeviceOps::shuffled(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::shuffle(numbers.begin(), numbers.end(), generator_);
  return numbers;
}

Tensor DeviceOps::blank(int rows, int cols, DType type) {
  const Matrix filling(rows + 2, cols + 2 * kMarginCols, NAN);
  const Buffer buffer = device_->allocate(std::ssize(filling.values) * size_of(type));
  const Tensor whole = Tensor::contiguous(buffer.get(), type, filling.rows, filling.cols);
  device_->upload(filling.values, whole);
  allocations_.push_back({buffer, whole});
  return whole.slice_rows(1, rows).slice_cols(kMarginCols, cols);
}

Tensor DeviceOps::upload(const Matrix& matrix, DType type) {
  const Tensor tensor = blank(matrix.rows, matrix.cols, type);
  device_->upload(matrix.values, tensor);
  return tensor;
}

Matrix DeviceOps::download(Tensor tensor) {
  Matrix matrix(tensor.rows, tensor.cols);
  device_->download(tensor, matrix.values);
  return matrix;
}

std::vector<std::byte> DeviceOps::bytes_of(Tensor tensor) {
  const auto words = static_cast<int>(tensor.rows * tensor.stride_bytes / sizeof(float));
  const Matrix copy = download(Tensor::contiguous(tensor.data, DType::float32, 1, words));
  const auto bytes = std::as_bytes(std::span(copy.values));
  return {bytes.begin(), bytes.end()};
}

Tensor DeviceOps::upload_bytes(std::span<const std::byte> bytes, DType type, int rows, int cols) {
  Matrix words(1, static_cast<int>(bytes.size() / sizeof(float)));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(words.values)).begin());
  return Tensor::contiguous(upload(words).data, type, rows, cols);
}

std::unique_ptr<const Weight> DeviceOps::pack(const Matrix& matrix, WeightFormat format,
                                              std::span<const float> bias) {
  const auto read = [&](std::int64_t first, std::span<float> out) {
    std::copy_n(matrix.values.begin() + first, out.size(), out.begin());
  };
  return device_->pack({matrix.rows, matrix.cols, WeightEncoding::float32, read}, bias, format);
}

Matrix DeviceOps::linear(const Matrix& x, const Weight& weight) {
  const Tensor out = blank(x.rows, weight.outputs);
  device_->linear(upload(x), weight, out);
  return download(out);
}

Matrix DeviceOps::linear_by_row(const Matrix& x, const Weight& weight) {
  const Tensor in = upload(x);
  const Tensor out = blank(x.rows, weight.outputs);
  for (int row = 0; row < x.rows; ++row)
    device_->linear(in.slice_rows(row, 1), weight, out.slice_rows(row, 1));
  return download(out);
}

testing::AssertionResult DeviceOps::agrees(const Matrix& actual, const Matrix& expected,
                                           DType activation_type) {
  if (GetParam().has_same_bits) return same_bits(actual, expected);
  const double share = activation_type == DType::float32   ? 1e-5
                       : activation_type == DType::float16 ? 0x1p-9
                                                           : 0x1p-6;
  Reference bounds(expected.rows, expected.cols);
  for (int row = 0; row < expected.rows; ++row) {
    const double error = share * largest_magnitude(expected, row);
    for (int col = 0; col < expected.cols; ++col) bounds(row, col) = {expected(row, col), error};
  }
  return compare(actual, bounds, [](float value, Bounded wanted) {
    const bool is_near =
        std::isnan(wanted.value) ? std::isnan(value) : std::abs(value - wanted.value) <= wanted.error;
    return is_near ? std::string()
                   : fmt::format("{} is not within {} of {}", value, wanted.error, wanted.value);
  });
}

testing::AssertionResult is_within(const Matrix& actual, const Reference& expected) {
  return compare(actual, expected, [](float value, Bounded wanted) {
    if (std::abs(value - wanted.value) <= wanted.error) return std::string();
    return fmt::format("{} is not within {} of {}", value, wanted.error, wanted.value);
  });
}

testing::AssertionResult same_bits(const Matrix& actual, const Matrix& expected) {
  return compare(actual, expected, [](float value, float wanted) {
    const bool same =
        std::isnan(wanted) ? std::isnan(value) : std::bit_cast<int>(value) == std::bit_cast<int>(wanted);
    return same ? std::string() : fmt::format("{} is not {}", value, wanted);
  });
}

}  // namespace cleave
