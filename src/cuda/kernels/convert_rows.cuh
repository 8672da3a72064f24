#pragma once

#include "cuda/kernels/weight_formats.cuh"

// Kernels that write whole rows in another type: for the wire, the cache, a weight or a matmul.
namespace cleave::cuda {

constexpr int kWarpCols = kLanes * kQuad;

/// The CPU's Hadamard rotation, over the values of a warp. The row has `cols_left` from the warp's first. Its
/// end is cut into halving blocks, and its last 15 values or fewer stay as they are.
CLEAVE_DEVICE Quad hadamard(Quad x, int cols_left) {
  const int offset = lane_index() * kQuad;
  const int block = cols_left >= kWarpCols ? kWarpCols : 1 << (31 - leading_zeros((cols_left ^ offset) | 1));
  const int size = block < 16 ? 1 : block;
  if (size > 1) {
    const float scale = 1 / sqrtf(static_cast<float>(size));
    const Quad y = map(x, [=](float value) { return value * scale; });
    const float pairs[] = {y.at[0] + y.at[1], y.at[0] - y.at[1], y.at[2] + y.at[3], y.at[2] - y.at[3]};
    x = {{pairs[0] + pairs[2], pairs[1] + pairs[3], pairs[0] - pairs[2], pairs[1] - pairs[3]}};
  }
  CLEAVE_UNROLL for (int distance = kQuad; distance < kWarpCols; distance *= 2) {
    Quad other = x;
    shuffle_each_xor(other.at, distance / kQuad);
    CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) {
      if (distance < size) x.at[i] = (offset & distance) == 0 ? x.at[i] + other.at[i] : other.at[i] - x.at[i];
    }
  }
  return x;
}

/// A block's share in writing one row. A long row has several blocks.
struct RowWriter {
  static constexpr int kThreads = 128;
  static constexpr int kBlockCols = 1024;
  using Shared = BlockReduction<kThreads>;
  static constexpr int blocks_in_row(int padded_cols) { return ceil_div(padded_cols, kBlockCols); }

  int cols, padded_cols;

  CLEAVE_DEVICE int row() const { return block_index() / blocks_in_row(padded_cols); }

  /// `read(col)` gives a quad, with zeros from `cols` on.
  template <typename Read>
  CLEAVE_DEVICE void write(Row to, bool uses_hadamard, Shared& reduce, Read read) const {
    const int start = block_index() % blocks_in_row(padded_cols) * kBlockCols;
    const auto for_each_quad = [&](int end, auto visit) {
      for (int first = start + warp_index() * kWarpCols; first < end; first += kThreads * kQuad) {
        const int col = first + lane_index() * kQuad;
        const Quad values = read(col);
        visit(col, uses_hadamard ? hadamard(values, greater(cols - first, 0)) : values);
      }
    };
    if (to.dtype != DType::int8) {
      return for_each_quad(lesser(start + kBlockCols, padded_cols),
                           [&](int col, Quad values) { store_floats(to, col, padded_cols, values); });
    }

    if (start > 0) return;  // the scale needs the whole row
    float largest = 0;
    for_each_quad(padded_cols, [&](int /*col*/, Quad values) {
      CLEAVE_UNROLL for (const float value : values.at) largest = LargestMagnitude{}(largest, fabsf(value));
    });
    largest = reduce(largest, LargestMagnitude{});
    const float multiplier = largest > 0x1p-100F ? 127 / largest : 0;
    for_each_quad(padded_cols, [&](int col, Quad values) {
      store_run(as<std::int8_t>(to.data), col, padded_cols, map(values, [=](float value) {
                  return static_cast<std::int8_t>(fmaxf(rintf(value * multiplier), -127));  // a NaN too
                }));
    });
    if (thread_index() == 0)
      store(as<float>(to.data + scale_offset(padded_cols)),
            keep_overflow(largest, multiplier > 0 ? 1 / multiplier : 0));
  }
};

struct MoveRowsKernel : MoveRows {
  static constexpr int kThreads = RowWriter::kThreads;
  using Shared = RowWriter::Shared;
  int blocks() const { return count * RowWriter::blocks_in_row(padded_cols); }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const RowWriter writer{cols, padded_cols};
    const int row = writer.row();
    const Move move = moves != nullptr ? load(moves + row) : Move{row_at(from, row), row_at(to, row)};
    if (move.from.data == nullptr) return;
    writer.write(move.to, uses_hadamard && move.from.dtype != DType::int8, shared,
                 [&](int col) { return load_quad(move.from, col, cols); });
  }
};

/// A thread for each 16 bytes.
struct FetchListsKernel : FetchLists {
  static constexpr int kThreads = 128;
  using Shared = NoSharedMemory;
  using Run = Vector<std::uint32_t, 4>;
  int blocks() const { return ceil_div(bytes, kThreads * sizeof(Run)); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const int index = block_index() * kThreads + thread_index();
    if (index < bytes / int{sizeof(Run)})
      store(as<Run>(to) + index, load(reinterpret_cast<const Run*>(from) + index));
  }
};

/// A thread for eight inputs of several outputs.
struct DequantizeKernel : Dequantize {
  static constexpr int kThreads = 128;
  static constexpr int kRows = 4;
  using Shared = NoSharedMemory;
  int blocks() const { return ceil_div(out.rows, kRows) * ceil_div(out.cols, kThreads * kOctet); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    with_encoding(weight.encoding, [&]<WeightEncoding encoding>() { dequantize<encoding>(); });
  }

  template <WeightEncoding encoding>
  CLEAVE_DEVICE void dequantize() const {
    const int blocks_in_row = ceil_div(out.cols, kThreads * kOctet);
    const int first = block_index() / blocks_in_row * kRows;
    const int col = (block_index() % blocks_in_row * kThreads + thread_index()) * kOctet;
    if (col >= out.cols) return;
    Octet values[kRows];
    CLEAVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const WeightRow<encoding> source(weight, first + row);
      values[row] = map(source.decode(source.fetch(col)),
                        [scale = source.scale(col)](float code) { return code * scale; });
    }
    CLEAVE_UNROLL for (int row = 0; row < kRows; ++row) {
      if (first + row < out.rows) store_floats(row_at(out, first + row), col, out.cols, values[row]);
    }
  }
};

struct EmbedKernel : Embed {
  static constexpr int kThreads = RowWriter::kThreads;
  using Shared = RowWriter::Shared;
  int blocks() const { return out.rows * RowWriter::blocks_in_row(out.cols); }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    with_encoding(table.encoding, [&]<WeightEncoding encoding>() { embed<encoding>(shared); });
  }

  template <WeightEncoding encoding>
  CLEAVE_DEVICE void embed(Shared& shared) const {
    const RowWriter writer{out.cols, out.cols};
    const WeightRow<encoding> source(table, load(tokens + writer.row()));
    writer.write(row_at(out, writer.row()), is_hadamard, shared, [&](int col) {
      Quad values{};
      if (col >= out.cols) return values;
      const Octet octet = source.decode(source.fetch(col - col % kOctet));
      const float unit = source.scale(col);
      CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) {
        values.at[i] = (col % kOctet == 0 ? octet.at[i] : octet.at[kQuad + i]) * unit * scale;
      }
      return values;
    });
  }
};

/// A thread for each block. Its scale is the power of two with the least squared error, as on the CPU.
struct RoundToMxfp4Kernel : RoundToMxfp4 {
  static constexpr int kThreads = 128;
  static constexpr int kBlock = scale_block(WeightEncoding::mxfp4);
  using Shared = NoSharedMemory;
  int blocks() const { return ceil_div(values.rows * (values.cols / kBlock), kThreads); }

  /// The code of the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
  static CLEAVE_DEVICE unsigned nearest_code(float magnitude) {
    return static_cast<unsigned>(
        rintf(fminf(fminf(2 * magnitude, magnitude + 2), fminf(magnitude / 2 + 4, 7))));
  }

  static CLEAVE_DEVICE float error_at(const float* block, float scale) {
    float squares = 0;
    for (int i = 0; i < kBlock; ++i) {
      const float magnitude = fabsf(load(block + i));
      const float nearest = widen_float16(nearest_code(magnitude / scale) << 9) * 0x1p14F * scale;
      squares = fmaf(nearest - magnitude, nearest - magnitude, squares);
    }
    return squares;
  }

  static CLEAVE_DEVICE float best_scale(const float* block) {
    float largest = 0x1p-100F;
    for (int i = 0; i < kBlock; ++i) largest = LargestMagnitude{}(largest, fabsf(load(block + i)));
    const float finest = float_of_bits(bits_of_float(largest) & 0x7F800000) / 8;
    float best = finest;
    for (int doublings = 1; doublings <= 2; ++doublings) {
      const float scale = finest * static_cast<float>(1 << doublings);
      if (error_at(block, scale) < error_at(block, best)) best = scale;
    }
    return best;
  }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const int index = block_index() * kThreads + thread_index();
    const int row = index / (values.cols / kBlock);
    const int first = index % (values.cols / kBlock) * kBlock;
    if (row >= values.rows) return;
    const float* block = floats_of(values, row) + first;
    const float scale = best_scale(block);
    const auto code_of = [=](float value) {
      return nearest_code(fabsf(value) / scale) | (value < 0 ? 8 : 0);
    };
    auto* bytes = as<std::uint8_t>(weight.data + row * weight.stride_bytes);
    for (int start = 0; start < kBlock; start += kOctet) {
      std::uint32_t word = 0;
      for (int i = 0; i < kOctet; ++i) word |= code_of(load(block + start + i)) << (i / 2 * 4 + i % 2 * 16);
      store(reinterpret_cast<std::uint32_t*>(bytes) + (first + start) / kOctet, word);
    }
    // The scale of a block that is not finite reads back as infinite.
    store<std::uint8_t>(bytes + values.cols / 2 + first / kBlock, bits_of_float(scale) >> 23);
  }
};

}  // namespace cleave::cuda
