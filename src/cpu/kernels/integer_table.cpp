// Compiled in place of the other tables for an instruction set that adds only integer dots to another.

#include "cpu/kernels/encoding_rows.hpp"

namespace cleave::cpu::CLEAVE_ISA {

extern constexpr EncodingKernels kIntegerKernels =
    kernels_by_encoding</*exact=*/false, /*only_integers=*/true>();

}  // namespace cleave::cpu::CLEAVE_ISA
