#include "cpu/instruction_sets.hpp"

#include <cstdlib>
#include <string>

#include "base/error.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace cleave::cpu {

// NOLINTBEGIN(readability-identifier-naming): constexpr where they are defined
// clang-format off
namespace portable { extern const KernelTable kKernels; extern const LatentKernels kLatentKernels; }
namespace avx2 { extern const KernelTable kKernels; extern const LatentKernels kLatentKernels; }
namespace avx512 { extern const KernelTable kKernels; extern const LatentKernels kLatentKernels; }
namespace avx512bf16 { extern const KernelTable kKernels; extern const LatentKernels kLatentKernels; }
// clang-format on
// NOLINTEND(readability-identifier-naming)

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets = {{"portable", &portable::kKernels, &portable::kLatentKernels, true}};
#ifdef __x86_64__
  unsigned features = 0;
  unsigned unused = 0;
  const bool has_f16c = __get_cpuid(1, &unused, &unused, &features, &unused) && (features & bit_F16C);
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c;
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  sets.push_back({"avx2", &avx2::kKernels, &avx2::kLatentKernels, has_avx2});
  sets.push_back({"avx512", &avx512::kKernels, &avx512::kLatentKernels, has_avx512});
  sets.push_back({"avx512bf16", &avx512bf16::kKernels, &avx512bf16::kLatentKernels,
                  has_avx512 && __builtin_cpu_supports("avx512bf16")});
#endif
  return sets;
}

InstructionSet choose_instruction_set() {
  const char* variable = std::getenv("CLEAVE_ISA");
  const std::string_view wanted = variable != nullptr ? variable : "";
  InstructionSet chosen;
  std::string usable;
  for (const InstructionSet& set : instruction_sets()) {
    if (!set.runs_here) continue;
    if (wanted.empty() || wanted == set.name) chosen = set;
    usable += fmt::format("{}{}", usable.empty() ? "" : ", ", set.name);
  }
  if (!chosen.runs_here) throw Error("CLEAVE_ISA is '{}', but this processor runs only {}", wanted, usable);
  return chosen;
}

}  // namespace cleave::cpu
