#include "base/error.hpp"
#include "bench.hpp"

namespace cleave::gpu_bench {

void time_hyper_connections(Bench& bench) {
  constexpr int kStreams = 4;
  constexpr int kCoefficients = kStreams * (kStreams + 2);
  constexpr int kSinkhornIterations = 20;
  constexpr float kEpsilon = 1e-6F;
  Device& device = bench.device;
  const int hidden = bench.shapes.hidden;
  const double stream_bytes = sizeof(float) * hidden;
  const double projection_bytes = kCoefficients * kStreams * stream_bytes;

  for (const int rows : {1, bench.shapes.decode_batch, bench.shapes.prefill_tokens}) {
    const std::string pre = fmt::format("hc/pre_and_norm/{}", rows);
    const std::string post = fmt::format("hc/post/{}", rows);
    if (!bench.wants(pre) && !bench.wants(post)) continue;
    const Work reading{projection_bytes + rows * (kStreams + 1) * stream_bytes,
                       2.0 * rows * kCoefficients * kStreams * hidden};
    const int sets = bench.sets_for(reading.bytes);
    const Scratch projections = random_rows(device, sets * kCoefficients, kStreams * hidden);
    const Scratch residuals = random_rows(device, sets * rows, kStreams * hidden);
    const Scratch scale_and_bias = random_rows(device, 2, kCoefficients);
    const Scratch norm_weight = random_rows(device, 1, hidden);
    const Scratch coefficients = random_rows(device, rows, kCoefficients);
    const Scratch out = random_rows(device, rows, hidden);
    const auto read = [&](int set) {
      device.hc_pre({residuals.slice_rows(set * rows, rows),
                     projections.slice_rows(set * kCoefficients, kCoefficients), scale_and_bias, kEpsilon,
                     kEpsilon, kSinkhornIterations, coefficients, out, norm_weight});
    };
    const auto write = [&](int set) {
      device.hc_post(out, coefficients, residuals.slice_rows(set * rows, rows));
    };
    read(0);  // leaves real coefficients for writing
    if (bench.wants(pre)) bench.report(pre, reading, bench.time(sets, read));
    if (bench.wants(post))
      bench.report(post, {rows * (2 * kStreams + 1) * stream_bytes}, bench.time(sets, write));
  }
}

}  // namespace cleave::gpu_bench
