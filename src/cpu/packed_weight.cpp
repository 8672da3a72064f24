#include "cpu/packed_weight.hpp"

#include "base/byte_size.hpp"
#include "base/error.hpp"

namespace cleave::cpu {
namespace {

const MatmulKernels& matmul_for(const KernelTable& table, WeightFormat format) {
  const EncodingKernels& row = table.matmul[static_cast<int>(format.encoding)];
  expect(row.encoding == format.encoding, "a row of kernels for each encoding, in order");
  if (format.exact) return row.exact;
  return format.hadamard && format.encoding == WeightEncoding::int8 ? table.hadamard_int8_matmul : row.fast;
}

}  // namespace

Mapping WeightPacker::allocate(std::int64_t bytes) {
  constexpr std::int64_t kSlabBytes = 128 * kMiB;
  if (used_bytes_ + bytes > slab_bytes_) {
    slab_bytes_ = std::max(bytes, kSlabBytes);
    slab_ = map_private(slab_bytes_);
    used_bytes_ = touched_bytes_ = 0;
  }
  Mapping part(slab_, slab_.get() + used_bytes_);
  used_bytes_ += round_up(bytes, kCacheLineBytes);
  if (used_bytes_ > touched_bytes_) touch_ahead();
  return part;
}

/// Pre-faults huge pages, one to a thread. Threads that fault in the same page would each clear a copy.
void WeightPacker::touch_ahead() {
  constexpr std::int64_t kHugePageBytes = 2 * kMiB;
  const std::int64_t wanted = ceil_div(used_bytes_ - touched_bytes_, kHugePageBytes);
  // A small model should not pay for pages that it will never use.
  const std::int64_t spare = std::min(round_up(wanted, workers_.threads()) - wanted, touched_pages_ / 8);
  const std::int64_t pages = std::min(wanted + spare, ceil_div(slab_bytes_ - touched_bytes_, kHugePageBytes));
  std::byte* const first = slab_.get() + touched_bytes_;
  workers_.run(pages, [&](int page, Workspace&) { first[page * kHugePageBytes] = {}; });
  touched_bytes_ += pages * kHugePageBytes;
  touched_pages_ += pages;
}

std::unique_ptr<const Weight> WeightPacker::pack(const StoredMatrix& matrix, std::span<const float> bias,
                                                 WeightFormat format) {
  expect(bias.empty() || std::ssize(bias) == matrix.rows, "a bias for each output");
  const KernelTable& table = workers_.kernels();
  auto weight = std::make_unique<PackedWeight>();
  const int outputs = weight->outputs = static_cast<int>(matrix.rows);
  const int inputs = weight->inputs = static_cast<int>(matrix.cols);
  weight->kernels = &matmul_for(table, format);
  weight->hadamard = format.hadamard;

  const std::int64_t panels = ceil_div(outputs, table.panel_outputs);
  const std::int64_t padded_outputs = panels * table.panel_outputs;
  const std::int64_t matrix_bytes = panels * weight->kernels->panel_bytes(inputs);
  weight->memory = allocate(matrix_bytes + 2 * padded_outputs * size_of(DType::float32));
  auto* scales = reinterpret_cast<float*>(weight->memory.get() + matrix_bytes);
  weight->panels = {weight->memory.get(), scales, scales + padded_outputs, outputs, inputs};
  std::ranges::copy(bias, weight->panels.bias);

  const bool keeps_codes = format.keeps_codes_of(matrix);
  expect(keeps_codes || weight->kernels->pack != nullptr, "a format that values can be rounded to");
  workers_.run(panels, [&](int panel, Workspace& workspace) {
    const int first = panel * table.panel_outputs;
    const int count = std::min(table.panel_outputs, outputs - first);
    if (keeps_codes) {
      const Codes codes = matrix.codes.read({first, count, 0, inputs});
      return weight->kernels->pack_codes(codes.bytes.data(), codes.scales.data(), first, count,
                                         weight->panels);
    }
    const std::span rows(workspace.reserve<float>(count * matrix.cols), count * matrix.cols);
    matrix.read(first * matrix.cols, rows);
    for (float* row = rows.data(); format.hadamard && row < rows.data() + rows.size(); row += inputs) {
      table.hadamard(row, inputs, row);
    }
    weight->kernels->pack(rows.data(), first, count, weight->panels);
  });
  return weight;
}

}  // namespace cleave::cpu
