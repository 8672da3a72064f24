#pragma once

#include <memory>
#include <span>

#include "cpu/workers.hpp"
#include "tensor/device.hpp"

namespace cleave::cpu {

/// A weight in the panels that its kernels read.
struct PackedWeight final : Weight {
  const MatmulKernels* kernels = nullptr;
  bool hadamard = false;
  Panels panels{};
  Mapping memory;
};

inline const PackedWeight& packed(const Weight& weight) { return static_cast<const PackedWeight&>(weight); }

/// Lays weights end to end in large mappings, so that small ones get huge pages too.
class WeightPacker {
 public:
  explicit WeightPacker(Workers& workers) : workers_(workers) {}

  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias,
                                     WeightFormat format);

 private:
  Mapping allocate(std::int64_t bytes);
  void touch_ahead();

  Workers& workers_;
  Mapping slab_;
  std::int64_t slab_bytes_ = 0;
  std::int64_t used_bytes_ = 0;
  std::int64_t touched_bytes_ = 0;
  std::int64_t touched_pages_ = 0;  // of all slabs
};

}  // namespace cleave::cpu
