#pragma once

#include <cstdint>
#include <vector>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/dtype.hpp"
#include "cuda/kernel_args.hpp"

// All that kernels use of CUDA. The tests have a second copy of this file, which runs them on the host.
#define CLEAVE_DEVICE __device__ __forceinline__
#define CLEAVE_UNROLL _Pragma("unroll")
#define CLEAVE_UNROLL_1 _Pragma("unroll 1")
#define CLEAVE_UNROLL_4 _Pragma("unroll 4")

namespace cleave::cuda {

constexpr unsigned kWholeWarp = 0xFFFFFFFF;

CLEAVE_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
CLEAVE_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }

// Every thread of the block, or every lane of the warp, must make these calls.
CLEAVE_DEVICE void sync_block() { __syncthreads(); }
CLEAVE_DEVICE void sync_warp() { __syncwarp(); }
template <typename Word>
CLEAVE_DEVICE Word shuffle_xor(Word value, int mask) {
  return __shfl_xor_sync(kWholeWarp, value, mask);
}
template <int count>
CLEAVE_DEVICE void shuffle_each_xor(float (&values)[count], int mask) {
  CLEAVE_UNROLL for (float& value : values) value = shuffle_xor(value, mask);
}
/// Over each run of `width` lanes, all of which get the result.
template <int width = 32, typename Combine>
CLEAVE_DEVICE float reduce_lanes(float value, Combine combine) {
  CLEAVE_UNROLL for (int mask = width / 2; mask > 0; mask /= 2) value =
      combine(value, shuffle_xor(value, mask));
  return value;
}
CLEAVE_DEVICE unsigned ballot(bool vote) { return __ballot_sync(kWholeWarp, vote); }
CLEAVE_DEVICE unsigned largest_in_warp(unsigned value) { return __reduce_max_sync(kWholeWarp, value); }

/// In shared memory. Returns the count as it was.
CLEAVE_DEVICE int increment_atomically(int& count) { return atomicAdd(&count, 1); }
CLEAVE_DEVICE int leading_zeros(unsigned bits) { return __clz(static_cast<int>(bits)); }

/// Programmatic dependent launch: from Hopper on, a kernel starts while those before it still run. Until this
/// call it may read weights, and touch no other global memory.
CLEAVE_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// From global memory or pinned memory, aligned for `T`.
template <typename T>
CLEAVE_DEVICE T load(const T* place) {
  __builtin_assume(__isGlobal(place));  // which the compiler cannot know of a pointer from a list
  return *place;
}

template <typename T>
CLEAVE_DEVICE void store(T* place, T value) {
  __builtin_assume(__isGlobal(place));
  *place = value;
}

/// For memory that no kernel of the batch writes.
template <typename T>
CLEAVE_DEVICE T load_weight(const T* place) {
  return load(place);
}

/// The same for 16 bytes that are read once, and so bypass L1.
CLEAVE_DEVICE void load_weights_once(std::uint32_t (&words)[4], const void* place) {
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(place));
}

/// Starts the sector of 32 bytes on its way to L2.
CLEAVE_DEVICE void prefetch(const void* place) { asm volatile("prefetch.global.L2 [%0];" ::"l"(place)); }

CLEAVE_DEVICE unsigned shared_address(const void* place) {
  return static_cast<unsigned>(__cvta_generic_to_shared(place));
}

/// Starts a copy of 16 aligned bytes from global to shared memory.
CLEAVE_DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
}

/// Waits for this thread's copies. Other threads see them after a barrier.
CLEAVE_DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// `ldmatrix`: four 8 x 8 matrices of 16-bit values. Lane `8 * m + r` names row `r` of matrix `m` in shared
/// memory, and lane `4 * r + c` gets pair `c` of row `r`, or of column `r` if they are transposed.
template <bool is_transposed = false>
CLEAVE_DEVICE void load_matrices(std::uint32_t (&pairs)[4], const void* row) {
  if constexpr (is_transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row)));
  }
}

/// `mma.m16n8k16`: adds a 16 x 16 `left` times a 16 x 8 right to the warp's `sums`. Lane `4 * g + t` has
///   left:  pair t of row g, of row g + 8, and then pair t + 4 of the same two
///   right: pairs t and t + 4 of column g
///   sums:  columns 2t and 2t + 1 of row g, and then of row g + 8
template <DType type>
CLEAVE_DEVICE void multiply_add(float (&sums)[4], const std::uint32_t (&left)[4], std::uint32_t right_0,
                                std::uint32_t right_1) {
#define CLEAVE_MMA(TYPE)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_0), "r"(right_1))
  if constexpr (type == DType::float16) {
    CLEAVE_MMA("f16");
  } else {
    CLEAVE_MMA("bf16");
  }
#undef CLEAVE_MMA
}

/// `prmt`: each nibble of `selector` names a byte of `word` (4 is zero), or with 8 added, copies of its sign.
CLEAVE_DEVICE std::uint32_t permute_bytes(std::uint32_t word, std::uint32_t selector) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(selector));
  return word;
}

/// Multiplies pairs of bfloat16, subnormal ones too.
CLEAVE_DEVICE std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
  return a;
}

template <DType type>
CLEAVE_DEVICE std::uint32_t narrow_pair(float low, float high) {
  std::uint32_t pair = 0;
  if constexpr (type == DType::float16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Within two units in the last place, and zero in place of a subnormal.
CLEAVE_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CLEAVE_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CLEAVE_DEVICE float float_of_bits(unsigned bits) { return __uint_as_float(bits); }
CLEAVE_DEVICE unsigned bits_of_float(float value) { return __float_as_uint(value); }
CLEAVE_DEVICE float widen_float16(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
CLEAVE_DEVICE std::uint16_t narrow_to_float16(float x) { return __half_as_ushort(__float2half_rn(x)); }
CLEAVE_DEVICE std::uint16_t narrow_to_bfloat16(float x) {
  return __bfloat16_as_ushort(__float2bfloat16_rn(x));
}

template <typename Kernel>
constexpr int min_resident_blocks() {
  if constexpr (requires { Kernel::kResidentBlocks; }) return Kernel::kResidentBlocks;
  return 1;
}

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, min_resident_blocks<Kernel>())
    enter(const __grid_constant__ Kernel kernel) {
  extern __shared__ __align__(128) unsigned char shared[];
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  if constexpr (!StartsEarly<Kernel>) await_earlier_kernels();
  kernel(*reinterpret_cast<typename Kernel::Shared*>(shared));
  // The next kernel waits only for this one, which must not end before those that it follows.
  if (StartsEarly<Kernel> && blockIdx.x == 0) await_earlier_kernels();
}

struct KernelEntry {
  const void* function;
  int shared_bytes;
};

/// Every kernel that `start` is instantiated for.
inline std::vector<KernelEntry>& all_kernels() {
  static std::vector<KernelEntry> kernels;
  return kernels;
}

template <typename Kernel>
inline const KernelEntry kEntry = all_kernels().emplace_back(
    KernelEntry{reinterpret_cast<const void*>(enter<Kernel>), sizeof(typename Kernel::Shared)});

inline cudaError_t prepare_kernels(bool& can_overlap) {
  can_overlap = true;
  for (const auto& [function, shared_bytes] : all_kernels()) {
    cudaFuncAttributes attributes{};
    cudaError_t status =
        cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, function);
    if (status != cudaSuccess) return status;
    can_overlap &= attributes.ptxVersion >= 90;
  }
  return cudaSuccess;
}

/// A kernel is its arguments, `kThreads`, the type of its `Shared` memory, and `operator()(Shared&)`. It may
/// name `kResidentBlocks`, which bounds its registers.
template <typename Kernel>
cudaError_t start(const Kernel& kernel, int blocks, LaunchSite site) {
  static_assert(sizeof(typename Kernel::Shared) <= 99 * 1024,
                "the most that every supported GPU gives a block");
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(blocks), dim3(Kernel::kThreads), sizeof(typename Kernel::Shared), site.stream,
      &overlap,     site.overlaps ? 1U : 0U};
  void* arguments[] = {const_cast<Kernel*>(&kernel)};
  return cudaLaunchKernelExC(&config, kEntry<Kernel>.function, arguments);
}

}  // namespace cleave::cuda
