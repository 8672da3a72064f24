#pragma once

#include <span>
#include <vector>

#include "cpu/packed_weight.hpp"

// Activations in the type and layout that a weight's matmul kernel reads.
namespace cleave::cpu {

/// The bytes from one packed row to the next.
std::int64_t activation_stride(const PackedWeight& weight);

/// Packs some whole blocks of a row, or its end, after any Hadamard rotation, which overwrites `values`.
void pack_activations(const KernelTable& kernels, const PackedWeight& weight, float* values, int count,
                      std::byte* activation);

/// Packs rows of any type. Each result is valid until the next call.
class PackedActivations {
 public:
  explicit PackedActivations(Workers& workers) : workers_(workers) {}

  /// [weights, rows]. Each weight has an equal run of the columns.
  std::vector<const std::byte*> of_rows(Tensor x, std::span<const PackedWeight* const> weights);
  /// One for each route. The groups' experts have one format, so a token is packed once for them all.
  std::vector<const std::byte*> of_routes(std::span<const ExpertGroup> groups);

 private:
  void pack_row(Tensor row, const PackedWeight& weight, std::byte* activation, Workspace& workspace) const;

  Workers& workers_;
  Workspace memory_;
};

}  // namespace cleave::cpu
