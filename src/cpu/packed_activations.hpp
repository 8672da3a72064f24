#pragma once

#include <span>
#include <vector>

#include "cpu/packed_weight.hpp"

// Rows in the form that a weight's kernel multiplies.
namespace cleave::cpu {

/// The room that one row needs.
std::int64_t operand_stride(const PackedWeight& weight);

/// Prepares some whole blocks of a row, or its end. Overwrites `values`.
void prepare_values(const KernelTable& kernels, const PackedWeight& weight, float* values, int count,
                    std::byte* operand);

/// Prepares rows of any type. Each result is good until the next call.
class PackedActivations {
 public:
  explicit PackedActivations(Workers& workers) : workers_(workers) {}

  /// [weights, rows]. Each weight has an equal run of the columns.
  std::vector<const std::byte*> of_rows(Tensor x, std::span<const PackedWeight* const> weights);
  /// One for each route. The groups' experts have one format, so a token is prepared once for them all.
  std::vector<const std::byte*> of_routes(std::span<const ExpertGroup> groups);

 private:
  void prepare(Tensor row, const PackedWeight& weight, std::byte* operand, Workspace& workspace) const;

  Workers& workers_;
  Workspace memory_;
};

}  // namespace cleave::cpu
