#include "tensor/device.hpp"

namespace cleave::inline tensor {

void Device::norm_rope(const NormRopeArgs& args) {
  const auto& [x, norm_weight, epsilon, angles, rounded] = args;
  rms_norm(x, norm_weight, epsilon, x);
  const Tensor heads = x.cols == norm_weight.cols ? x : x.split_rows(x.cols / norm_weight.cols);
  rope(heads.slice_cols(norm_weight.cols - angles.cols, angles.cols), angles, RopeStyle::interleaved);
  if (rounded) copy(x, *rounded);
}

void Device::compress(const CompressArgs& args) {
  gated_pool(args.pool);
  if (args.angles.empty()) return;
  upload(args.angles, args.angle_rows);
  norm_rope({args.pool.out, args.norm_weight, args.epsilon, args.angle_rows});
  store_entries(args.pool.out, args.entries, args.pool.sequences);
}

}  // namespace cleave::inline tensor
