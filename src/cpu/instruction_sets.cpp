#include "cpu/instruction_sets.hpp"

#include <cstdlib>
#include <string>

#include "base/error.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace cleave::cpu {

// NOLINTBEGIN(readability-identifier-naming): constexpr where they are defined
// clang-format off
namespace portable { extern const KernelTable kKernels; }
namespace avx2 { extern const KernelTable kKernels; }
namespace avxvnni { extern const EncodingKernels kIntegerKernels; }
namespace avx512 { extern const KernelTable kKernels; }
namespace avx512bf16 { extern const KernelTable kKernels; }
namespace neondot { extern const KernelTable kKernels; }
// clang-format on
// NOLINTEND(readability-identifier-naming)

KernelTable with_integer_kernels(KernelTable table, const EncodingKernels& kernels) {
  for (int row = 0; row < kEncodingCount; ++row) {
    if (kernels.of[row].multiply != nullptr) table.fast_matmul.of[row] = kernels.of[row];
  }
  table.hadamard_int8_matmul = kernels.of[static_cast<int>(WeightEncoding::int8)];
  return table;
}

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets = {{"portable", &portable::kKernels, true}};
#if defined(__x86_64__)
  unsigned features = 0;
  unsigned unused = 0;
  const bool has_f16c = __get_cpuid(1, &unused, &unused, &features, &unused) && (features & bit_F16C);
  const bool has_vnni =
      __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && (features & bit_AVXVNNI);
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c;
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  static const KernelTable vnni_kernels = with_integer_kernels(avx2::kKernels, avxvnni::kIntegerKernels);
  sets.push_back({"avx2", &avx2::kKernels, has_avx2});
  sets.push_back({"avxvnni", &vnni_kernels, has_avx2 && has_vnni});
  sets.push_back({"avx512", &avx512::kKernels, has_avx512});
  sets.push_back({"avx512bf16", &avx512bf16::kKernels, has_avx512 && __builtin_cpu_supports("avx512bf16")});
#elif defined(__aarch64__)
  const bool has_dot_products = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  sets.push_back({"neondot", &neondot::kKernels, has_dot_products});
#endif
  return sets;
}

InstructionSet find_instruction_set(std::string_view wanted) {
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

InstructionSet choose_instruction_set() {
  const char* variable = std::getenv("CLEAVE_ISA");
  return find_instruction_set(variable != nullptr ? variable : "");
}

}  // namespace cleave::cpu
