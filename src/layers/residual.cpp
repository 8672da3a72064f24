#include "layers/residual.hpp"

#include <algorithm>

namespace cleave::layers {

Residual::Residual(const ResidualSpec& spec, const WeightLoader& loader, Scratch norm_weight,
                   const std::string& hc_prefix, bool writes)
    : spec_(spec), norm_weight_(std::move(norm_weight)) {
  if (!spec.hyper_connected) return;
  const std::int64_t n = spec.streams;
  const std::int64_t count = writes ? n * (n + 2) : n;
  projection_ = loader.floats(hc_prefix + "fn", {count, n * spec.hidden_size});
  // One scale each for the pre, post and stream-to-stream coefficients.
  const std::vector<float> scales = loader.tensor(hc_prefix + "scale", {writes ? 3 : 1}).read_all();
  std::vector<float> values = loader.tensor(hc_prefix + "base", {count}).read_all();
  for (std::int64_t i = 0; i < count; ++i)
    values.insert(values.begin() + i, scales[std::min<std::int64_t>(i / n, 2)]);
  scale_and_bias_ = loader.upload(values, 2);
}

void Residual::read(Device& device, MicroBatch& ubatch) const {
  const Tensor residual = ubatch.residual;
  const Tensor normed = ubatch.normed.reshape(device, residual.rows, spec_.hidden_size);
  if (!spec_.hyper_connected) return device.rms_norm(residual, norm_weight_, spec_.norm_epsilon, normed);
  device.hc_pre({residual, projection_, scale_and_bias_, spec_.norm_epsilon, spec_.hc_epsilon,
                 spec_.sinkhorn_iterations,
                 ubatch.hc_coefficients.reshape(device, residual.rows, projection_.rows), normed,
                 norm_weight_});
}

void Residual::write(Device& device, MicroBatch& ubatch) const {
  if (spec_.hyper_connected) {
    device.hc_post(ubatch.update, ubatch.hc_coefficients, ubatch.residual);
  } else {
    device.add_scaled(ubatch.update, spec_.update_scale, ubatch.residual);
  }
}

}  // namespace cleave::layers
