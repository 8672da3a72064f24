#include "bench.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/timing.hpp"
#include "cuda/memory.hpp"

namespace cleave::gpu_bench {

Bench::Bench(Device& gpu, Shapes sizes, const std::string& filter)
    : device(gpu), shapes(std::move(sizes)), filter_(filter) {
  measure_ceilings();
  fmt::print("\n{:40}{:>10}{:>8}{:>9}  share of the ceiling\n", "operation", "us", "GB/s", "TFLOP/s");
}

int Bench::sets_for(double bytes) const {
  return static_cast<int>(std::ceil(static_cast<double>(shapes.rotated_bytes) / bytes));
}

double Bench::time(int sets, const Call& call) const {
  return time_batches(sets, call, [this] { device.finish(); });
}

double Bench::time_baseline(int sets, const Call& call) {
  return time_batches(sets, call, [this] { baseline.finish(); });
}

double Bench::time_batches(int sets, const Call& call, const std::function<void()>& finish) const {
  constexpr int kWarmUps = 3;  // a batch that repeats may become a graph
  constexpr int kRounds = 5;
  int calls = sets;
  const auto run_batch = [&] {
    for (int index = 0; index < calls; ++index) call(index % sets);
    finish();
  };
  run_batch();  // it loads kernels and grows scratch, and so says nothing of the time
  calls *= static_cast<int>(std::ceil(shapes.batch_microseconds / median_microseconds(1, run_batch)));
  for (int round = 0; round < kWarmUps; ++round) run_batch();
  return median_microseconds(kRounds, run_batch) / calls;
}

void Bench::report(const std::string& name, Work work, double microseconds, const std::string& remark) const {
  const double moving = work.bytes / per_microsecond_.bytes;
  const double computing = work.flops / per_microsecond_.flops;
  fmt::print("{:40}{:>10.1f}{:>8.0f}{:>9.1f}{:>7.1f}% of {}{}\n", name, microseconds,
             work.bytes / microseconds / 1e3, work.flops / microseconds / 1e6,
             100 * std::max(moving, computing) / microseconds, moving > computing ? "copy" : "peak", remark);
  static_cast<void>(std::fflush(stdout));  // a later operation may hang
}

void Bench::measure_ceilings() {
  const int side = shapes.square;
  const Scratch x = random_rows(device, side, side, DType::bfloat16);
  const Scratch weights = random_rows(device, side, side, DType::bfloat16);
  const Scratch sums = random_rows(device, 4 * side, side);
  const std::int64_t bytes = sums.rows * sums.stride_bytes;
  const auto copy_rate = [&](void* to, const void* from, std::int64_t count, cudaMemcpyKind kind) {
    return static_cast<double>(count) / time_baseline(1, [&](int) { baseline.copy(to, from, count, kind); });
  };

  per_microsecond_.bytes =
      2 * copy_rate(cuda::allocate_on_gpu(bytes).get(), sums.data, bytes, cudaMemcpyDeviceToDevice);
  fmt::print("copy   {:.0f} GB/s, read and written\n", per_microsecond_.bytes / 1e3);
  per_microsecond_.flops =
      2.0 * side * side * side / time_baseline(1, [&](int) { baseline.multiply(x, weights, sums.data); });
  fmt::print("peak   {:.0f} TFLOP/s, by cuBLAS on bfloat16 squares of {}\n", per_microsecond_.flops / 1e6,
             side);

  const std::int64_t part = bytes / 8;
  const Buffer pinned = cuda::allocate_pinned(part);
  const double to_host = copy_rate(pinned.get(), sums.data, part, cudaMemcpyDeviceToHost);
  const double to_gpu = copy_rate(sums.data, pinned.get(), part, cudaMemcpyHostToDevice);
  fmt::print("PCIe   {:.1f} GB/s to the GPU, {:.1f} to the host\n", to_gpu / 1e3, to_host / 1e3);

  const auto launch = [&](int) { device.clamp(sums.slice_rows(0, 1).slice_cols(0, 1), 1); };
  const double queued = time(1, launch);
  const double awaited = time(1, [&](int set) {
    launch(set);
    device.finish();
  });
  fmt::print("launch {:.1f} us for the least operation, {:.1f} with a wait after each\n", queued, awaited);
}

}  // namespace cleave::gpu_bench
