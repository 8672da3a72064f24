#include "layers/residual.hpp"

#include <algorithm>

namespace cleave::layers {
namespace {

/// With several streams, it reads their mean.
class PlainResidual final : public Residual {
 public:
  PlainResidual(const ResidualSpec& spec, const WeightLoader& loader, const ResidualSite& site)
      : spec_(spec), norm_weight_(loader.norm_weight(site.norm, spec.hidden_size, site.scale)) {}

  void read(Device& device, AttentionScratch& /*scratch*/, MicroBatch& ubatch) const override {
    const Tensor normed = ubatch.normed.reshape(device, ubatch.residual.rows, spec_.hidden_size);
    if (spec_.streams == 1) return device.rms_norm(ubatch.residual, norm_weight_, spec_.norm_epsilon, normed);
    sum_streams(device, ubatch.residual, normed);
    // The norm undoes the difference between a sum and a mean, if its epsilon is scaled too.
    const float epsilon = spec_.norm_epsilon * static_cast<float>(spec_.streams * spec_.streams);
    device.rms_norm(normed, norm_weight_, epsilon, normed);
  }

  void write(Device& device, MicroBatch& ubatch) const override {
    device.add_scaled(ubatch.update, spec_.update_scale, ubatch.residual);
  }

 private:
  ResidualSpec spec_;
  Scratch norm_weight_;
};

class MhcResidual final : public Residual {
 public:
  MhcResidual(const ResidualSpec& spec, const WeightLoader& loader, const ResidualSite& site)
      : spec_(spec), norm_weight_(loader.norm_weight(site.norm, spec.hidden_size, site.scale)) {
    const std::int64_t n = spec.streams;
    const std::int64_t count = site.is_head ? n : n * (n + 2);
    projection_ = loader.floats(site.hc_prefix + "fn", {count, n * spec.hidden_size});
    // One scale each for the pre, post and stream-to-stream coefficients.
    const std::vector<float> scales =
        loader.tensor(site.hc_prefix + "scale", {site.is_head ? 1 : 3}).read_all();
    std::vector<float> values = loader.tensor(site.hc_prefix + "base", {count}).read_all();
    for (std::int64_t i = 0; i < count; ++i)
      values.insert(values.begin() + i, scales[std::min<std::int64_t>(i / n, 2)]);
    scale_and_bias_ = loader.upload(values, 2);
  }

  void read(Device& device, AttentionScratch& /*scratch*/, MicroBatch& ubatch) const override {
    const int rows = ubatch.residual.rows;
    device.hc_pre({ubatch.residual, projection_, scale_and_bias_, spec_.norm_epsilon, spec_.hc_epsilon,
                   spec_.sinkhorn_iterations, ubatch.hc_coefficients.reshape(device, rows, projection_.rows),
                   ubatch.normed.reshape(device, rows, spec_.hidden_size), norm_weight_});
  }

  void write(Device& device, MicroBatch& ubatch) const override {
    device.hc_post(ubatch.update, ubatch.hc_coefficients, ubatch.residual);
  }

 private:
  ResidualSpec spec_;
  Scratch norm_weight_, projection_, scale_and_bias_;
};

/// With N the n normed streams, the block reads mean(N * sigmoid(up(silu(down(N) / n)))), and stream i gains
/// 2 sigmoid(inject(N)_i / n) times its output. The norm's weight holds all three divisions by n.
class GatedResidual final : public Residual {
 public:
  GatedResidual(const ResidualSpec& spec, const WeightLoader& loader, const ResidualSite& site)
      : spec_(spec) {
    const int cols = spec.streams * spec.hidden_size;
    norm_weight_ = loader.norm_weight(site.hc_prefix + "hc_norm", cols, 1 / static_cast<float>(spec.streams));
    down_ = loader.linear(site.hc_prefix + "input_mix_weight_down", spec.gate_rank, cols);
    up_ = loader.linear(site.hc_prefix + "input_mix_weight_up", cols, spec.gate_rank);
    if (!site.is_head) inject_ = loader.linear(site.hc_prefix + "block_inject_weight", spec.streams, cols);
  }

  void read(Device& device, AttentionScratch& scratch, MicroBatch& ubatch) const override {
    const int hidden = spec_.hidden_size;
    const int all_rows = ubatch.residual.rows;
    ubatch.normed.reshape(device, all_rows, hidden);
    ubatch.hc_coefficients.reshape(device, all_rows, spec_.streams);
    for (int first = 0; first < all_rows; first += device.block_rows()) {
      const int rows = std::min(device.block_rows(), all_rows - first);
      const Tensor streams = scratch.streams.reshape(device, rows, ubatch.residual.cols);
      const Tensor low_rank = scratch.low_rank.reshape(device, rows, spec_.gate_rank);
      const Tensor gates = scratch.gates.reshape(device, rows, streams.cols);
      norm_streams(device, ubatch.residual.slice_rows(first, rows), hidden, norm_weight_, spec_.norm_epsilon,
                   streams);
      std::vector<Projection> projections = {{down_.get(), low_rank}};
      if (inject_) projections.push_back({inject_.get(), ubatch.hc_coefficients.slice_rows(first, rows)});
      device.linears(streams, projections);
      device.gate({low_rank, low_rank, low_rank});  // SiLU
      device.linear(low_rank, *up_, gates);
      for (int col = 0; col < streams.cols; col += hidden) {
        device.gate({.x = streams.slice_cols(col, hidden),
                     .gates = gates.slice_cols(col, hidden),
                     .out = ubatch.normed.slice_rows(first, rows),
                     .accumulates = col > 0});
      }
    }
  }

  void write(Device& device, MicroBatch& ubatch) const override {
    for (int stream = 0; stream < spec_.streams; ++stream) {
      device.gate({.x = ubatch.update,
                   .gates = ubatch.hc_coefficients.slice_cols(stream, 1),
                   .out = ubatch.residual.slice_cols(stream * spec_.hidden_size, spec_.hidden_size),
                   .scale = 2,
                   .accumulates = true});
    }
  }

 private:
  ResidualSpec spec_;
  Scratch norm_weight_;
  WeightPtr down_, up_, inject_;
};

}  // namespace

std::unique_ptr<const Residual> Residual::load(const ResidualSpec& spec, const WeightLoader& loader,
                                               const ResidualSite& site) {
  if (spec.kind == ResidualKind::plain || (site.is_head && spec.head_takes_mean))
    return std::make_unique<PlainResidual>(spec, loader, site);
  if (spec.kind == ResidualKind::mhc) return std::make_unique<MhcResidual>(spec, loader, site);
  return std::make_unique<GatedResidual>(spec, loader, site);
}

void sum_streams(Device& device, Tensor streams, Tensor out) {
  device.copy(streams.slice_cols(0, out.cols), out);
  for (int col = out.cols; col < streams.cols; col += out.cols)
    device.add_scaled(streams.slice_cols(col, out.cols), 1, out);
}

void norm_streams(Device& device, Tensor streams, int stream_cols, Tensor weight, float epsilon, Tensor out) {
  for (int col = 0; col < streams.cols; col += stream_cols) {
    device.rms_norm(streams.slice_cols(col, stream_cols), weight.slice_cols(col, stream_cols), epsilon,
                    out.slice_cols(col, stream_cols));
  }
}

}  // namespace cleave::layers
