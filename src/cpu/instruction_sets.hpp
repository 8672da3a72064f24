#pragma once

#include <string_view>
#include <vector>

#include "cpu/kernel_table.hpp"

namespace cleave::cpu {

struct InstructionSet {
  std::string_view name;
  const KernelTable* kernels = nullptr;
  bool runs_here = false;
};

/// Replaces the fast matmuls that `kernels` has. Their panels must be as wide.
KernelTable with_integer_kernels(KernelTable table, const EncodingKernels& kernels);

/// The instruction sets in this build, slowest first.
std::vector<InstructionSet> instruction_sets();

/// By name, or for an empty one, the fastest. Throws unless this processor runs it.
InstructionSet find_instruction_set(std::string_view wanted);
/// The one that CLEAVE_ISA names, or else the fastest that this processor runs.
InstructionSet choose_instruction_set();

}  // namespace cleave::cpu
