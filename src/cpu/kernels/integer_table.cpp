// Compiled in place of the other tables for an instruction set that adds only integer products to another.

#include "cpu/kernels/block_matmul.hpp"
#include "cpu/kernels/mxfp4_rounding.hpp"

namespace cleave::cpu::CLEAVE_ISA {

extern constexpr IntegerKernels kIntegerKernels = {
    .int8 = kProducts<Int8Arithmetic>,
    .mxfp4 = block_products<Mxfp4Arithmetic>(pack_as_mxfp4),
};

}  // namespace cleave::cpu::CLEAVE_ISA
