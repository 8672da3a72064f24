#pragma once

#include "cpu/workers.hpp"
#include "tensor/device.hpp"

// Moves rows to and from the experts, with one thread for each range of a RouteTable.
namespace cleave::cpu {

void dispatch(Workers& workers, const DispatchArgs& args);
void combine(Workers& workers, const CombineArgs& args);
/// One thread's part of `combine`.
void combine_range(const Workers& workers, const CombineArgs& args, int range, Workspace& workspace);

}  // namespace cleave::cpu
