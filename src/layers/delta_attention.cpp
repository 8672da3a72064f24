#include "layers/delta_attention.hpp"

#include <algorithm>
#include <iterator>

#include "base/elementary.hpp"
#include "layers/fused_linear.hpp"
#include "layers/short_convolution.hpp"

namespace cleave::layers {
namespace {

/// The recurrence runs token by token in prefill too. The chunked form would round differently for each
/// chunking, and the recurrence is a small part of the layer's time on a CPU.
class DeltaAttention final : public Attention {
 public:
  DeltaAttention(const DeltaSpec& spec, const WeightLoader& loader, const AttentionSite& site)
      : spec_(spec),
        key_heads_(loader.shard.cut(spec.key_heads).held()),
        key_cols_(key_heads_.count * spec.key_dim),
        norm_epsilon_(site.norm_epsilon) {
    result_cols = loader.shard.cut(spec.key_heads).times(spec.value_cols() / spec.key_heads);
    if (spec.kind == DeltaSpec::Kind::kda) {
      load_kda(loader, site.name, site.hidden_size);
    } else {
      load_gated_delta_net(loader, site.name, site.hidden_size);
    }
    const int gates = spec.forget_cols();
    const std::vector<float> log_rates = loader.tensor(site.name + "A_log", {spec.heads}).read_all();
    const std::vector<float> biases = loader.tensor(site.name + "dt_bias", {gates}).read_all();
    const auto [first, count] = own(gates);
    std::vector<float> values(2L * count);
    for (int index = 0, gate = first; index < count; ++index, ++gate) {
      values[index] = static_cast<float>(math::exp(log_rates[gate / (gates / spec.heads)]));
      values[count + index] = biases[gate];
    }
    rate_and_bias_ = loader.upload(values, 2);
  }

  void append_kv(const AttentionInput& in) const override { advance(in, {}); }

  Tensor attend(const AttentionInput& in) const override {
    AttentionScratch& scratch = in.scratch;
    const Tensor heads = advance(
        in, {in.onto(gate_down_ ? gate_down_ : gate_, gate_down_ ? scratch.low_rank : scratch.gates)});
    if (gate_down_) in.linear(scratch.low_rank, gate_, scratch.gates);
    in.device.rms_norm(heads, norm_weight_, norm_epsilon_, heads);
    in.device.gate({heads, scratch.gates, heads, spec_.output_gate});
    return heads;
  }

 private:
  enum StateIndex { recent_inputs, matrices };

  /// This shard's part of `all` things, of which each key head has as many.
  Run own(int all) const { return key_heads_.times(all / spec_.key_heads); }
  StoredMatrix own_rows(const StoredMatrix& all) const {
    const auto [first, count] = own(static_cast<int>(all.rows));
    return all.slice_rows(first, count);
  }
  WeightPtr own_linear(const WeightLoader& loader, const std::string& name, int outputs, int inputs) const {
    return loader.linear(own(outputs), name, outputs, inputs);
  }

  /// This shard's rows of the queries, the keys and the values, which `all` has in that order.
  std::array<StoredMatrix, 3> own_channels(const StoredMatrix& all) const {
    const std::int64_t keys = spec_.key_cols();
    return {own_rows(all.slice_rows(0, keys)), own_rows(all.slice_rows(keys, keys)),
            own_rows(all.slice_rows(2 * keys, spec_.value_cols()))};
  }

  void load_gated_delta_net(const WeightLoader& loader, const std::string& name, int hidden_size) {
    qkv_ = {loader, own_channels(loader.matrix(name + "in_proj_qkv", spec_.channels(), hidden_size))};
    convolution_ = {loader, stack(own_channels(loader.tensor(
                                name + "conv1d.weight", {spec_.channels(), 1, spec_.convolution_width})))};
    beta_ = own_linear(loader, name + "in_proj_b", spec_.heads, hidden_size);
    forget_ = own_linear(loader, name + "in_proj_a", spec_.heads, hidden_size);
    gate_ = own_linear(loader, name + "in_proj_z", spec_.value_cols(), hidden_size);
    norm_weight_ = loader.floats(name + "norm.weight", {spec_.value_dim});  // never zero-centred
    output = {loader, name + "out_proj", hidden_size, spec_.value_cols()};
  }

  void load_kda(const WeightLoader& loader, const std::string& name, int hidden_size) {
    const int cols = spec_.value_cols();
    const auto of_all_three = [&](const char* suffix, const checkpoint::Shape& shape) {
      const auto of = [&](const char* which) {
        return own_rows(loader.tensor(name + which + suffix, shape));
      };
      return std::array{of("q"), of("k"), of("v")};
    };
    qkv_ = {loader, of_all_three("_proj.weight", {cols, hidden_size})};
    convolution_ = {loader, stack(of_all_three("_conv1d.weight", {cols, 1, spec_.convolution_width}))};
    beta_ = own_linear(loader, name + "b_proj", spec_.heads, hidden_size);
    forget_down_ = loader.linear(name + "f_a_proj", spec_.key_dim, hidden_size);
    forget_ = own_linear(loader, name + "f_b_proj", cols, spec_.key_dim);
    gate_down_ = loader.linear(name + "g_a_proj", spec_.key_dim, hidden_size);
    gate_ = own_linear(loader, name + "g_b_proj", cols, spec_.key_dim);
    norm_weight_ = loader.floats(name + "o_norm.weight", {spec_.value_dim});
    output = {loader, name + "o_proj", hidden_size, cols};
  }

  /// Takes the states through the tokens, and returns what the queries read. `projections` are others of the
  /// layer's input, which are fused with those needed here.
  Tensor advance(const AttentionInput& in, std::vector<Projection> projections) const {
    AttentionScratch& scratch = in.scratch;
    std::ranges::copy(qkv_.onto(in.device, in.x.rows, scratch.queries), std::back_inserter(projections));
    projections.push_back(in.onto(beta_, scratch.betas));
    projections.push_back(forget_down_ ? in.onto(forget_down_, scratch.forget_low_rank)
                                       : in.onto(forget_, scratch.forget_logits));
    in.device.linears(in.x, projections);
    if (forget_down_) in.linear(scratch.forget_low_rank, forget_, scratch.forget_logits);
    const Tensor qkv =
        convolution_.apply(in, scratch.queries, in.cache.tensors[recent_inputs], scratch.convolved);

    const auto recur = [this, &device = in.device, &state = in.cache.tensors[matrices],
                        &heads = scratch.heads](std::span<const SequenceSpan> sequences,
                                                std::span<const Tensor> inputs) {
      const Tensor values = inputs[0].slice_cols(2 * key_cols_, inputs[0].cols - 2 * key_cols_);
      device.delta_rule({.queries = inputs[0].slice_cols(0, key_cols_),
                         .keys = inputs[0].slice_cols(key_cols_, key_cols_),
                         .values = values,
                         .betas = inputs[1],
                         .forget = {inputs[2], rate_and_bias_, spec_.lower_bound},
                         .sequences = sequences,
                         .state = state,
                         .out = heads.reshape(device, values.rows, values.cols)});
    };
    const std::initializer_list<Tensor> inputs = {qkv, scratch.betas, scratch.forget_logits};
    in.replay_log.record(in.device, in.sequences, in.cache.tensors[matrices], inputs, recur);
    recur(in.sequences, inputs);
    return scratch.heads;
  }

  DeltaSpec spec_;
  Run key_heads_;  // of this shard
  int key_cols_;   // of those
  float norm_epsilon_;
  FusedLinear qkv_;
  WeightPtr beta_, forget_down_, forget_, gate_down_, gate_;
  ShortConvolution convolution_;
  Scratch rate_and_bias_, norm_weight_;
};

}  // namespace

AttentionShape DeltaSpec::shape(double hidden_size, const Shard& shard) const {
  const auto own = [held = shard.cut(key_heads).held().count, this](int all) {
    return all / key_heads * held;
  };
  const int own_heads = own(heads);
  const int state_values = own_heads * key_dim * value_dim;
  const int replayed_cols = own(2 * channels() + heads + forget_cols());
  const double gates =
      kind == Kind::kda ? 2.0 * key_dim * (hidden_size + value_cols()) : hidden_size * (heads + value_cols());
  return {
      .state = {.tensors = {ShortConvolution::state(own(channels()), convolution_width),
                            {.cols = key_dim * value_dim, .state_rows = own_heads, .needs_float32 = true}}},
      .result_cols = value_cols(),
      .parameters = hidden_size * (channels() + heads + value_cols()) + gates,
      .scratch_cols = replayed_cols + own(2 * value_cols()),
      // The state is read and written in float32, and a scan counts values of 16 bits.
      .scans = {{1, 1, 4 * state_values, 4 * state_values}},
      .replay_cols = replayed_cols};
}

std::unique_ptr<const Attention> DeltaSpec::load(const WeightLoader& loader,
                                                 const AttentionSite& site) const {
  return std::make_unique<DeltaAttention>(*this, loader, site);
}

}  // namespace cleave::layers
