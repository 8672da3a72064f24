#include "layers/short_convolution.hpp"

namespace cleave::layers {

ShortConvolution::ShortConvolution(const WeightLoader& loader, const StoredMatrix& weights, int dilation)
    : taps_(loader.upload(transpose(weights).read_all(), static_cast<int>(weights.cols))),
      dilation_(dilation) {}

Tensor ShortConvolution::apply(const AttentionInput& in, Tensor x, const CacheTensor& state,
                               Scratch& out) const {
  Device& device = in.device;
  device.short_convolution({{state, x}, taps_, dilation_, in.sequences, out.reshape(device, x.rows, x.cols)});
  const auto remember = [&device, &state](std::span<const SequenceSpan> spans,
                                          std::span<const Tensor> inputs) {
    device.store_recent({state, inputs[0]}, spans);
  };
  in.replay_log.record(device, in.sequences, state, {x}, remember);
  remember(in.sequences, {&x, 1});
  return out;
}

}  // namespace cleave::layers
