#include "models/weight_sizes.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "models/unread_tensors.hpp"

namespace cleave::models {
namespace {

/// Adds up what a Device would allocate, and holds nothing.
class ByteCounter final : public DeviceMemory {
 public:
  std::int64_t take_total() { return std::exchange(bytes_, 0); }
  std::optional<WeightEncoding> take_cpu_only() { return std::exchange(cpu_only_, std::nullopt); }
  bool saw_quantized() const { return saw_quantized_; }
  void count_for_gpu(bool is_gpu) { is_gpu_ = is_gpu; }

  bool has_kernels_for(WeightEncoding encoding) const override {
    return !is_gpu_ || has_cuda_kernels(encoding);
  }
  bool fuses_gate_and_up() const override { return is_gpu_; }

  Buffer allocate(std::int64_t bytes) override {
    add(bytes);
    return nullptr;
  }

  void upload(std::span<const float> /*values*/, Tensor /*out*/) override {}

  layers::WeightPtr pack(const StoredMatrix& matrix, std::span<const float> /*bias*/,
                         WeightFormat format) override {
    saw_quantized_ |= is_quantized(matrix.encoding) || is_quantized(format.encoding);
    if (!has_cuda_kernels(matrix.encoding)) cpu_only_ = matrix.encoding;
    add(packed_bytes(matrix, format));
    return nullptr;
  }

 private:
  // An absurd config must still come out as too large, with room to multiply by the replicas.
  void add(std::int64_t bytes) { bytes_ = std::min(bytes_ + bytes, std::int64_t{1} << 53); }

  std::int64_t bytes_ = 0;
  bool is_gpu_ = false;
  bool saw_quantized_ = false;
  std::optional<WeightEncoding> cpu_only_;
};

/// Notes which tensors are asked for.
class WatchedCheckpoint final : public checkpoint::Checkpoint {
 public:
  explicit WatchedCheckpoint(const checkpoint::Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  const std::set<std::string>& opened() const { return opened_; }

  bool contains(const std::string& name) const override { return checkpoint_.contains(name); }

  StoredMatrix tensor(const std::string& name, const checkpoint::Shape& shape) const override {
    opened_.insert(name);
    return checkpoint_.tensor(name, shape);
  }

  checkpoint::DiskTable disk_table(const std::string& name, std::int64_t rows,
                                   std::int64_t cols) const override {
    opened_.insert(name);
    return checkpoint_.disk_table(name, rows, cols);
  }

  std::optional<std::vector<std::int64_t>> integers(const std::string& name, int count) const override {
    opened_.insert(name);
    return checkpoint_.integers(name, count);
  }

 private:
  const checkpoint::Checkpoint& checkpoint_;
  mutable std::set<std::string> opened_;
};

}  // namespace

WeightBytes measure_weights(const Architecture& architecture, const checkpoint::Checkpoint& checkpoint,
                            layers::Numerics numerics, const placement::Placement& placement,
                            const Shard& group, GpuRoles on_gpu) {
  ByteCounter counter;
  const WatchedCheckpoint watched(checkpoint);
  const layers::WeightLoader loader{watched, counter, numerics};
  const ModelShape shape = architecture.shape();
  WeightBytes bytes;
  counter.count_for_gpu(on_gpu.attention);
  for (int shard = 0; shard < group.count; ++shard) {
    const layers::WeightLoader own{watched, counter, numerics, group.peer(shard)};
    architecture.load_models(own);
    for (int layer = 0; layer < placement.layers(); ++layer) {
      for (int expert = 0; expert < placement.originals(layer); ++expert) {
        if (placement.holds(placement.attention_holder(), layer, expert))
          architecture.load_part_of_expert(own, layer, expert);
      }
    }
    bytes.of_shard.push_back(counter.take_total());
  }
  counter.take_cpu_only();
  for (int layer = 0; layer < placement.layers(); ++layer) {
    std::vector<std::int64_t>& of_layer = bytes.of_expert.emplace_back();
    for (int expert = 0; expert < placement.originals(layer); ++expert) {
      const bool is_local = placement.holds(placement.attention_holder(), layer, expert);
      counter.count_for_gpu(is_local ? on_gpu.attention : on_gpu.ffn);
      architecture.load_expert(loader, layer, expert);
      of_layer.push_back(counter.take_total());
      const std::optional<WeightEncoding> cpu_only = counter.take_cpu_only();
      if (cpu_only && expert < shape.layers[layer].experts && !shape.layers[layer].stays_on_attention)
        bytes.cpu_only_experts = cpu_only;
    }
  }
  refuse_unread_tensors(checkpoint, watched.opened(), shape);
  bytes.of_ffn_rank = placement.bytes_by_holder(bytes.of_expert);
  bytes.of_ffn_rank.pop_back();
  bytes.of_ffn_ranks = std::reduce(bytes.of_ffn_rank.begin(), bytes.of_ffn_rank.end());
  bytes.are_quantized = counter.saw_quantized();
  return bytes;
}

}  // namespace cleave::models
