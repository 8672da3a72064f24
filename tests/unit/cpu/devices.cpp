#include "cpu/cpu_device.hpp"
#include "device/device_fixture.hpp"

namespace cleave {

// NOLINTBEGIN(readability-identifier-naming): constexpr where they are defined
// clang-format off
namespace cpu::emulated_avx2 { extern const cpu::KernelTable kKernels; }
namespace cpu::emulated_avxvnni { extern const cpu::EncodingKernels kIntegerKernels; }
namespace cpu::emulated_avx512 { extern const cpu::KernelTable kKernels; }
namespace cpu::emulated_avx512bf16 { extern const cpu::KernelTable kKernels; }
namespace cpu::emulated_neondot { extern const cpu::KernelTable kKernels; }
// clang-format on
// NOLINTEND(readability-identifier-naming)

namespace {

std::vector<cpu::InstructionSet> native_and_emulated_sets() {
  using namespace cpu;
  std::vector<cpu::InstructionSet> sets = cpu::instruction_sets();
#ifdef CLEAVE_HAS_EMULATED_KERNELS
  static const cpu::KernelTable vnni_kernels =
      cpu::with_integer_kernels(emulated_avx2::kKernels, emulated_avxvnni::kIntegerKernels);
  sets.insert(sets.end(), {
                              {"emulated_avx2", &emulated_avx2::kKernels, true},
                              {"emulated_avxvnni", &vnni_kernels, true},
                              {"emulated_avx512", &emulated_avx512::kKernels, true},
                              {"emulated_avx512bf16", &emulated_avx512bf16::kKernels, true},
                              {"emulated_neondot", &emulated_neondot::kKernels, true},
                          });
#endif
  return sets;
}

}  // namespace

std::vector<TestedDevice> devices_to_test() {
  std::vector<TestedDevice> devices;
  for (const cpu::InstructionSet& set : native_and_emulated_sets()) {
    devices.push_back({std::string(set.name), [set](int threads) { return cpu::make_device(set, threads); },
                       set.runs_here ? "" : fmt::format("this processor has no {}", set.name)});
  }
  return devices;
}

}  // namespace cleave
