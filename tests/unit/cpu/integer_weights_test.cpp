#include <cmath>

#include "cpu/packed_weight.hpp"
#include "device/device_fixture.hpp"
#include "device/weight_formats.hpp"

// Every encoding of small integers, on the CPU's kernels.
namespace cleave {
namespace {

constexpr int kOutputs = 19;
constexpr int kInputs = 128 + 32 + 8;  // ends within a block, and within a run

std::vector<WeightEncoding> integer_encodings() {
  std::vector<WeightEncoding> all;
  for (int index = static_cast<int>(WeightEncoding::mxfp4); index < kEncodingCount; ++index)
    all.push_back(static_cast<WeightEncoding>(index));
  return all;
}

/// Any value that the type holds, of a moderate size.
float random_scale(ScaleType type, std::uint64_t bits, int row) {
  const auto whole = [&](int count, int least) {
    return static_cast<float>(static_cast<int>(bits % count) + least);
  };
  switch (type) {
    case ScaleType::float32: return whole(1 << 16, -(1 << 15)) * 0x1p-24F;
    case ScaleType::float16: return whole(4096, -2048) * 0x1p-24F;  // half of them subnormal
    case ScaleType::bfloat16: return whole(512, -256) * 0x1p-16F;
    case ScaleType::e8m0: return std::ldexp(1.0F, static_cast<int>(whole(6, -9)));
    case ScaleType::e4m3: return from_e4m3(bits % 127 | bits >> 32 << 7);
    case ScaleType::odd4: return 2 * whole(16, 0) + 1;
    case ScaleType::row: return 1e-4F * static_cast<float>(row + 1);
    case ScaleType::int6: return whole(64, -32);
    case ScaleType::int8: return whole(256, -128);
    default: return whole(1 << bits_of(type), 0);
  }
}

/// `byte_at(row, index)` gives the codes, and is masked to those that exist. `scale_of(type, bits, row)` is
/// as above.
template <typename ByteAt, typename ScaleOf>
StoredMatrix integer_matrix(WeightEncoding encoding, int rows, int cols, const ByteAt& byte_at,
                            const ScaleOf& scale_of) {
  const EncodingInfo& info = info_of(encoding);
  std::vector<ScaleType> types = {info.block.scale, info.block.minimum};
  for (int group = 0; group < info.groups(); ++group)
    types.insert(types.end(), {info.group.scale, info.group.minimum});
  std::erase(types, ScaleType::none);
  const Codebook& book = info.codes.codebook;
  const auto code_at = [&](int row, int index) -> int {
    if (book.values == 0)
      return byte_at(row, index) & (info.codes.bits == 4 ? 0xFF : (1 << info.codes.bits) - 1);
    const int first = index / (book.values / 2) * (book.values / 2);
    const int entry = (byte_at(row, first) | byte_at(row, first + 1) << 8) & ((1 << book.index_bits) - 1);
    return codebook_word(entry, byte_at(row, index | 1) >> 4) >> index % 2 * 8;
  };
  return quantized(encoding, rows, cols, code_at, [&](int row, int index) {
    return scale_of(types[index % types.size()], random_bits(row + 1000, index), row);
  });
}

StoredMatrix random_integers(WeightEncoding encoding, int rows, int cols) {
  const auto byte_at = [](int row, int index) { return static_cast<int>(random_bits(row, index) % 256); };
  return integer_matrix(encoding, rows, cols, byte_at, random_scale);
}

/// Whole numbers that reach 127 in every run, which int8 holds exactly.
Matrix whole_rows(int rows, int cols) {
  return Matrix::of(rows, cols, [](int row, int col) {
    return col % 32 == 3 ? -127.0F : static_cast<float>(static_cast<int>(random_bits(row, col) % 255) - 127);
  });
}

TEST_P(DeviceOps, IntegerWeightsKeepTheirValuesInThePlannedMemory) {
  const std::vector<TokenId> tokens = {0, 5, 18, 47, 63};
  for (const WeightEncoding encoding : integer_encodings()) {
    const StoredMatrix stored = random_integers(encoding, 64, kInputs);
    const Matrix values = values_of(stored);
    const auto weight = device().pack(stored, {}, {encoding, false});
    const Tensor out = blank(std::ssize(tokens), kInputs);
    device().embed(*weight, tokens, 1, out);
    const Reference expected = Reference::of(
        out.rows, out.cols, [&](int row, int col) { return Bounded{values(tokens[row], col)}; });
    ASSERT_TRUE(is_within(download(out), expected)) << name_of(encoding);

    const cpu::Panels& panels = cpu::packed(*weight).slices.front().panels;
    ASSERT_EQ(reinterpret_cast<std::byte*>(panels.bias + panels.outputs) - panels.data,
              packed_bytes(stored, {encoding}))
        << name_of(encoding);
  }
}

// As no activation is rounded, both formats are held to float32's error.
TEST_P(DeviceOps, IntegerLinearMatchesFloat64WithTheSameBitsInAnyBatch) {
  const Matrix x = whole_rows(7, kInputs);
  for (const WeightEncoding encoding : integer_encodings()) {
    const StoredMatrix stored = random_integers(encoding, kOutputs, kInputs);
    const Reference expected = bounded_matmul(x, values_of(stored), DType::float32, {});
    for (const bool exact : {true, false}) {
      const WeightFormat format{.encoding = encoding, .exact = exact, .part_inputs = cpu::kBlockInputs};
      const auto weight = device().pack(stored, {}, format);
      const Matrix together = linear(x, *weight);
      ASSERT_TRUE(is_within(together, expected)) << describe(format);
      for (const int rows : {1, 2, 3, 4})
        ASSERT_TRUE(same_bits(linear(x.slice_rows(1, rows), *weight), together.slice_rows(1, rows)))
            << describe(format);
    }
  }
}

// Rows of one code each against the largest inputs of either sign, which is what could overflow a narrow sum.
TEST_P(DeviceOps, IntegerMatmulsOfExtremesAreExact) {
  constexpr std::array kBytes = {0x00, 0x77, 0x7F, 0x80, 0x88, 0xFF, 0x0F};
  const Matrix x = Matrix::of(2, 32, [](int row, int) { return row == 0 ? 127.0F : -127.0F; });
  for (const WeightEncoding encoding : integer_encodings()) {
    const StoredMatrix stored = integer_matrix(
        encoding, kBytes.size(), x.cols, [&](int row, int) { return kBytes[row]; },
        [](auto...) { return 1.0F; });
    Reference exact = bounded_matmul(x, values_of(stored), DType::float32, {});
    for (Bounded& sum : exact.values) sum.error = 0;
    EXPECT_TRUE(is_within(linear(x, *device().pack(stored, {}, {encoding, false})), exact))
        << name_of(encoding);
  }
}

TEST_P(DeviceOps, AnExpertMixesEncodings) {
  using enum WeightEncoding;
  const Matrix x = whole_rows(3, 64);
  const auto weight = [&](WeightEncoding encoding, int outputs, int inputs) {
    return device().pack(random_integers(encoding, outputs, inputs), {}, {encoding, false});
  };
  const Expert expert{weight(q4_k, kInputs, x.cols), weight(q6_k, kInputs, x.cols),
                      weight(iq3_s, x.cols, kInputs)};
  const Tensor out = blank(x.rows, x.cols);
  run_expert({&expert, upload(x), std::array{0, 1, 2}, out});

  const Matrix gate = linear(x, *expert.gate);
  const Matrix up = linear(x, *expert.up);
  const Matrix activation = Matrix::of(x.rows, kInputs, [&](int row, int col) {
    return static_cast<float>(gate(row, col) / (1 + std::exp(-double{gate(row, col)})) * up(row, col));
  });
  const Matrix down = values_of(random_integers(iq3_s, x.cols, kInputs));
  ASSERT_TRUE(is_within(download(out), bounded_matmul(activation, down, DType::int8, {})));
}

}  // namespace
}  // namespace cleave
