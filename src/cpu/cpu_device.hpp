#pragma once

#include <memory>

#include "cpu/instruction_sets.hpp"
#include "tensor/device.hpp"

namespace cleave::cpu {

std::unique_ptr<Device> make_device(const InstructionSet& instruction_set, int threads);

}  // namespace cleave::cpu
