#include "models/weighing.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace cleave {
namespace {

class Scales final : public DeviceMemory {
 public:
  std::int64_t take_total() { return std::exchange(bytes_, 0); }

  Buffer allocate(std::int64_t bytes) override {
    add(bytes);
    return nullptr;
  }

  void upload(std::span<const float> /*values*/, Tensor /*out*/) override {}

  WeightPtr pack(const StoredMatrix& matrix, std::span<const float> /*bias*/, WeightFormat format) override {
    add(packed_bytes(matrix, format));
    return nullptr;
  }

 private:
  // An absurd config must still come out as too large, with room to multiply by the replicas.
  void add(std::int64_t bytes) { bytes_ = std::min(bytes_ + bytes, std::int64_t{1} << 53); }

  std::int64_t bytes_ = 0;
};

}  // namespace

WeightBytes weigh(const Architecture& architecture, const Checkpoint& checkpoint, Numerics numerics,
                  const Placement& placement) {
  Scales scales;
  const WeightLoader loader{checkpoint, scales, numerics};
  const auto load_experts_of = [&](int holder) {
    return HeldExperts(placement, holder, std::bind_front(&Architecture::load_expert, &architecture, loader));
  };
  architecture.load_model(loader);
  load_experts_of(placement.attention_holder());
  const std::int64_t of_attention_rank = scales.take_total();
  for (int rank = 0; rank < placement.ffn_ranks(); ++rank) load_experts_of(rank);
  return {of_attention_rank, scales.take_total()};
}

}  // namespace cleave
