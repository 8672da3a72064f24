#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/packed_weight.hpp"
#include "cpu/workers.hpp"

// Activations in the type and layout that a weight's matmul kernel reads.
namespace cleave::cpu {

/// The bytes from one packed row to the next.
std::int64_t activation_stride(const PackedWeight& weight);

/// Packs some whole blocks of a row, or its end, after any Hadamard rotation, which overwrites `values`.
void pack_activations(const KernelTable& kernels, const PackedWeight& weight, float* values, int count,
                      std::byte* activation);

class PackedActivations {
 public:
  /// Rows of any type, and the weight that they are for.
  struct Source {
    Tensor x;
    const PackedWeight* weight;
    std::optional<std::span<const int>> rows;  // by default, all
  };

  explicit PackedActivations(Workers& workers) : workers_(workers) {}

  /// The rows of all the sources in turn, valid until the next call. A row is packed once for each layout.
  std::span<const std::byte* const> pack(std::span<const Source> sources);

 private:
  /// One that is to be packed.
  struct Row {
    int source;
    int index;
    std::int64_t offset;
  };

  void pack_row(Tensor row, const PackedWeight& weight, std::byte* activation, Workspace& workspace) const;

  Workers& workers_;
  Workspace memory_;
  std::vector<Row> rows_;
  std::vector<int> places_;  // among those, for each tensor and format; -1 is none
  std::vector<int> uses_;
  std::vector<const std::byte*> activations_;
};

}  // namespace cleave::cpu
