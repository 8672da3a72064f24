#include "cpu/weight_packer.hpp"

#include <utility>

#include "base/byte_size.hpp"
#include "base/error.hpp"

namespace cleave::cpu {
namespace {

const MatmulKernels& matmul_for(const KernelTable& table, WeightFormat format) {
  const auto row = static_cast<int>(format.encoding);
  if (format.exact) return table.exact_matmul.of[row];
  return format.hadamard && format.encoding == WeightEncoding::int8 ? table.hadamard_int8_matmul
                                                                    : table.fast_matmul.of[row];
}

}  // namespace

Mapping WeightPacker::allocate(int index, std::int64_t bytes) {
  constexpr std::int64_t kSlabBytes = 128 * kMiB;
  constexpr std::int64_t kHugePageBytes = 2 * kMiB;
  Node& node = nodes_[index];
  if (node.used_bytes + bytes > node.slab_bytes) {
    node.slab_bytes = std::max(bytes, kSlabBytes);
    node.slab = workers_.allocate(node.slab_bytes, workers_.nodes().subspan(index, 1));
    node.used_bytes = 0;
  }
  const std::int64_t start = node.used_bytes;
  node.used_bytes += round_up(bytes, kCacheLineBytes);
  unread_bytes_ += bytes;
  for (std::int64_t page = round_up(start, kHugePageBytes); page < node.used_bytes; page += kHugePageBytes)
    node.untouched_pages.emplace_back(node.slab, node.slab.get() + page);
  return part_of(node.slab, start, bytes);
}

/// Each node gets outputs in proportion to its threads. Slices are whole blocks of a SwiGLU's results, and an
/// expert may have fewer of those than there are nodes. So their ends are dithered, which evens out the
/// shares over many weights.
std::vector<PackedWeight::Slice> WeightPacker::allocate_slices(const PackedWeight& weight) {
  const int panel_outputs = workers_.kernels().panel_outputs;
  const std::int64_t blocks = ceil_div(weight.outputs, kBlockInputs);
  const std::int64_t threads = count_cores(workers_.nodes());
  std::int64_t position = dither_ * threads >> 32;  // in blocks times threads
  std::vector<PackedWeight::Slice> slices;
  for (int node = 0, first = 0; node < std::ssize(nodes_); ++node) {
    position += blocks * workers_.nodes()[node].cores;
    const int end = std::min(static_cast<int>(position / threads) * kBlockInputs, weight.outputs);
    if (end == first) continue;
    const std::int64_t panels = ceil_div(end - first, panel_outputs);
    const std::int64_t matrix_bytes = panels * weight.kernels->panel_bytes(weight.inputs);
    const Mapping memory =
        allocate(node, matrix_bytes + 2 * panels * panel_outputs * size_of(DType::float32));
    auto* scales = reinterpret_cast<float*>(memory.get() + matrix_bytes);
    slices.push_back({node,
                      first,
                      {memory.get(), scales, scales + panels * panel_outputs, end - first, weight.inputs,
                       weight.part_inputs},
                      memory});
    first = end;
  }
  return slices;
}

std::unique_ptr<const Weight> WeightPacker::pack(const StoredMatrix& matrix, std::span<const float> bias,
                                                 WeightFormat format) {
  constexpr std::uint32_t kGoldenRatio = 0x9E3779B9;  // its multiples spread most evenly
  constexpr std::int64_t kBatchBytesPerThread = 16 * kMiB;
  expect(bias.empty() || std::ssize(bias) == matrix.rows, "a bias for each output");
  auto weight = std::make_unique<PackedWeight>();
  weight->outputs = static_cast<int>(matrix.rows);
  weight->inputs = static_cast<int>(matrix.cols);
  weight->part_inputs = format.part_inputs > 0 ? format.part_inputs : round_up(weight->inputs, kBlockInputs);
  weight->kernels = &matmul_for(workers_.kernels(), format);
  weight->hadamard = format.hadamard;
  expect(format.keeps_codes_of(matrix) || weight->kernels->pack != nullptr,
         "a format that values can be rounded to");
  if (!format.follows_gate) dither_ += kGoldenRatio;
  weight->slices = allocate_slices(*weight);

  const auto source = std::make_shared<Unread>(Unread{matrix, {bias.begin(), bias.end()}, format, *weight});
  for (const PackedWeight::Slice& slice : weight->slices) {
    for (int first = slice.first_output; first < slice.end_output();
         first += workers_.kernels().panel_outputs)
      nodes_[slice.node].panels.push_back({source, first});
  }
  if (!is_batching_ || unread_bytes_ >= workers_.threads() * kBatchBytesPerThread) read_all();
  return weight;
}

void WeightPacker::pack_together(const std::function<void()>& load) {
  is_batching_ = true;
  try {
    load();
  } catch (...) {
    is_batching_ = false;
    for (Node& node : nodes_) node.panels.clear();
    throw;
  }
  is_batching_ = false;
  read_all();
}

template <typename Item, typename Visit>
void WeightPacker::drain(const char* job, std::vector<Item> Node::* list, const Visit& visit) {
  std::vector<Item> items;
  std::vector<int> items_by_node;
  for (Node& node : nodes_) {
    items_by_node.push_back(static_cast<int>((node.*list).size()));
    for (Item& item : std::exchange(node.*list, {})) items.push_back(std::move(item));
  }
  workers_.run({job, std::ssize(items), 0, items_by_node},
               [&](int index, Workspace& workspace) { visit(items[index], workspace); });
}

void WeightPacker::read_all() {
  unread_bytes_ = 0;
  // Threads that fault in the same huge page would each clear a copy, so first each page gets one thread.
  drain("touch pages", &Node::untouched_pages, [](const Mapping& page, Workspace&) { *page = {}; });
  drain("read weights", &Node::panels, std::bind_front(&WeightPacker::read_panel, this));
}

void WeightPacker::read_panel(const UnreadPanel& panel, Workspace& workspace) const {
  const auto& [matrix, bias, format, weight] = *panel.source;
  const int first = panel.first_output;
  const int count = std::min(workers_.kernels().panel_outputs, weight.outputs - first);
  const PackedWeight::Slice& slice = weight.slice_of(first);
  const int first_in_slice = first - slice.first_output;
  if (!bias.empty()) std::copy_n(&bias[first], count, slice.panels.bias + first_in_slice);
  if (format.keeps_codes_of(matrix)) {
    const Codes codes = matrix.codes.read({first, count, 0, matrix.cols});
    return weight.kernels->pack_codes(codes.bytes.data(), codes.scales.data(),
                                      value_bytes(format.encoding, matrix.cols), first_in_slice, count,
                                      slice.panels);
  }
  const std::span rows(workspace.reserve<float>(count * matrix.cols), count * matrix.cols);
  matrix.read(first * matrix.cols, rows);
  for (float* row = rows.data(); format.hadamard && row < rows.data() + rows.size(); row += matrix.cols)
    workers_.kernels().hadamard(row, weight.inputs, row);
  weight.kernels->pack(rows.data(), first_in_slice, count, slice.panels);
}

}  // namespace cleave::cpu
