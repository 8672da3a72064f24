#include "models/drafters.hpp"

namespace cleave::models {
namespace {

using layers::MicroBatch;
using layers::ResidualKind;
using layers::WeightPtr;

LayerRange drafter_layers(const DecoderSpec& spec) { return {spec.target_layers(), spec.all_layers()}; }

/// V3 keeps the norm in a `shared_head`, beside a copy of the head.
HeadNames drafter_head_names(const DecoderSpec& spec) {
  const std::string prefix = spec.prefix_of(spec.all_layers() - 1);
  return {prefix + (spec.residual.kind != ResidualKind::plain ? "norm" : "shared_head.norm"),
          prefix + "hc_head.hc_"};
}

/// Multi-token prediction: one more layer, whose input joins the hidden state at a position with the next
/// token, and whose output predicts the token after that.
class Mtp final : public Decoder {
 public:
  Mtp(const DecoderSpec& spec, const layers::WeightLoader& loader, const Embeddings& embeddings)
      : Decoder(spec, loader, embeddings, drafter_layers(spec), drafter_head_names(spec)) {
    const std::string prefix = spec.prefix_of(spec.target_layers());
    const int hidden = spec.residual.hidden_size;
    token_norm_ = loader.norm_weight(prefix + "enorm", hidden);
    // V4 norms each stream by itself, and Qwen all of them as one vector.
    const bool norms_all_streams = spec.residual.kind == ResidualKind::gated;
    hidden_norm_ =
        loader.norm_weight(prefix + "hnorm", (norms_all_streams ? spec.residual.streams : 1) * hidden);
    if (spec.residual.kind != ResidualKind::plain) {
      from_token_ = loader.linear(prefix + "e_proj", hidden, hidden);
      from_hidden_ = loader.linear(prefix + "h_proj", hidden, hidden);
    } else {
      const StoredMatrix both = loader.matrix(prefix + "eh_proj", hidden, 2 * hidden);
      from_token_ = loader.pack(both.slice_cols(0, hidden), layers::WeightUse::dense);
      from_hidden_ = loader.pack(both.slice_cols(hidden, hidden), layers::WeightUse::dense);
    }
  }

  /// The hidden state is the head's input, or with hyper-connections each of the residual streams.
  void embed(ModelContext& context, MicroBatch& ubatch) const override {
    Device& device = context.device;
    const layers::ResidualSpec& spec = residual_spec();
    const Tensor streams =
        ubatch.residual.reshape(device, ubatch.normed.rows, spec.streams * spec.hidden_size);
    const Tensor normed_streams = ubatch.update.reshape(device, streams.rows, streams.cols);
    device.rms_norm(spec.kind == ResidualKind::plain ? ubatch.normed : streams, hidden_norm_,
                    spec.norm_epsilon, normed_streams);
    device.linear(normed_streams.split_rows(spec.streams), *from_hidden_, streams.split_rows(spec.streams));

    place_embeddings(device, ubatch, ubatch.normed);
    device.rms_norm(ubatch.normed, token_norm_, spec.norm_epsilon, ubatch.normed);
    device.linear(ubatch.normed, *from_token_, ubatch.update.reshape(device, streams.rows, spec.hidden_size));
    for (int col = 0; col < streams.cols; col += spec.hidden_size)
      device.add_scaled(ubatch.update, 1, streams.slice_cols(col, spec.hidden_size));
    begin_pass(context, ubatch);
  }

 private:
  Scratch token_norm_, hidden_norm_;
  WeightPtr from_token_, from_hidden_;
};

/// DSpark: a few layers that draft a whole block at once. Their windows hold projections of the target's
/// hidden states, so catching up runs none of them. Its confidence head is not used.
class DSpark final : public Decoder {
 public:
  DSpark(const DecoderSpec& spec, const DrafterSpec& drafter, const layers::WeightLoader& loader,
         const Embeddings& embeddings)
      : Decoder(spec, loader, embeddings, drafter_layers(spec), drafter_head_names(spec)),
        stages_(drafter_layers(spec)) {
    const std::string first = spec.prefix_of(stages_.first);
    const int hidden = spec.residual.hidden_size;
    from_taps_ =
        loader.linear(first + "main_proj", hidden, static_cast<int>(drafter.tapped_layers.size()) * hidden);
    context_norm_ = loader.norm_weight(first + "main_norm", hidden);
    if (loader.shard.index > 0) return;
    const std::string markov = spec.prefix_of(stages_.end - 1) + "markov_head.markov_w";
    markov_embedding_ = loader.linear(markov + "1", spec.vocab_size, drafter.markov_rank);
    markov_head_ = loader.linear(markov + "2", spec.vocab_size, drafter.markov_rank);
  }

  LayerRange layers_of(Pass pass) const override {
    return pass == Pass::catch_up ? LayerRange{stages_.end, stages_.end} : stages_;
  }

  void embed(ModelContext& context, MicroBatch& ubatch) const override {
    if (ubatch.pass != Pass::catch_up) return Decoder::embed(context, ubatch);
    begin_pass(context, ubatch);
  }

  void prepare(ModelContext& context, int index, MicroBatch& ubatch) const override {
    if (ubatch.pass != Pass::catch_up) return Decoder::prepare(context, index, ubatch);
    // The taps are sums where DSpark takes means, which the norm undoes if its epsilon is scaled too.
    const layers::ResidualSpec& spec = residual_spec();
    const float epsilon = spec.norm_epsilon * static_cast<float>(spec.streams * spec.streams);
    context.device.linear(ubatch.taps, *from_taps_, ubatch.normed);
    context.device.rms_norm(ubatch.normed, context_norm_, epsilon, ubatch.normed);
  }

  void finish(ModelContext& context, MicroBatch& ubatch) const override {
    if (ubatch.pass != Pass::catch_up) return;
    for (int stage = stages_.first; stage < stages_.end; ++stage)
      append_kv(context, stage, ubatch, ubatch.sequences);
  }

  /// The Markov head: a bigram model of low rank.
  void condition_on(ModelContext& context, std::span<const TokenId> previous, Tensor logits) const override {
    Device& device = context.device;
    const Tensor embedded = context.head_input.reshape(device, logits.rows, markov_embedding_->inputs);
    device.embed(*markov_embedding_, previous, 1, embedded);
    device.linear(embedded, *markov_head_, context.markov_bias.reshape(device, logits.rows, logits.cols));
    device.add_scaled(context.markov_bias, 1, logits);
  }

 private:
  LayerRange stages_;
  WeightPtr from_taps_, markov_embedding_, markov_head_;
  Scratch context_norm_;
};

}  // namespace

std::unique_ptr<const Model> load_drafter(const DecoderSpec& spec, const DrafterSpec& drafter,
                                          const layers::WeightLoader& loader, const Embeddings& embeddings) {
  if (drafter.kind == DrafterKind::dspark) return std::make_unique<DSpark>(spec, drafter, loader, embeddings);
  DecoderSpec own = spec;
  if (drafter.has_plain_residual) own.residual = {spec.residual.hidden_size, spec.residual.norm_epsilon};
  return std::make_unique<Mtp>(own, loader, embeddings);
}

}  // namespace cleave::models
