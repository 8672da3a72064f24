// Compiled in place of the other tables for an instruction set that adds only integer dots to another.

#include "cpu/kernels/block_matmul.hpp"
#include "cpu/kernels/mxfp4_rounding.hpp"

namespace cleave::cpu::CLEAVE_ISA {

extern constexpr IntegerKernels kIntegerKernels = {{
    {WeightEncoding::int8, kMatmul<Int8Arithmetic>},
    {WeightEncoding::mxfp4, block_matmul<Mxfp4Arithmetic>(pack_as_mxfp4)},
}};

}  // namespace cleave::cpu::CLEAVE_ISA
