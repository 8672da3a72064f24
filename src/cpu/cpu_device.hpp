#pragma once

#include <memory>

#include "cpu/instruction_sets.hpp"
#include "cpu/threads.hpp"
#include "tensor/device.hpp"

namespace cleave::cpu {

std::unique_ptr<Device> make_device(const InstructionSet& instruction_set, Threads threads);

inline std::unique_ptr<Device> make_device(const InstructionSet& instruction_set, int threads) {
  return make_device(instruction_set, Threads::anywhere(threads));
}

}  // namespace cleave::cpu
