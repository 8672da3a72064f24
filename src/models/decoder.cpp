#include "models/decoder.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "layers/gated_mlp.hpp"

namespace cleave::models {

Embeddings Embeddings::load(const DecoderSpec& spec, const layers::WeightLoader& loader) {
  const int hidden_size = spec.residual.hidden_size;
  const std::shared_ptr input = loader.linear("model.embed_tokens", spec.vocab_size, hidden_size);
  if (spec.tied_head || loader.shard.index > 0) return {input, input};
  return {input, loader.linear("lm_head", spec.vocab_size, hidden_size)};
}

Decoder::Decoder(const DecoderSpec& spec, const layers::WeightLoader& loader, Embeddings embeddings,
                 LayerRange range, const HeadNames& head_names)
    : spec_(spec),
      range_(range),
      hidden_size_(spec.residual.hidden_size),
      rope_cols_(spec.ropes.front().cols()),
      shards_(loader.shard.count),
      embeddings_(std::move(embeddings)),
      to_head_(layers::Residual::load(
          spec.residual, loader,
          {head_names.norm, head_names.hc_prefix, /*is_head=*/true, spec.logit_scale})) {
  for (int layer = range.first; layer < range.end; ++layer) layers_.push_back(load_layer(loader, layer));
  for (layers::Rope& rope : spec_.ropes) rope.load_divisors(loader);
  if (spec.drafter) tapped_layers_ = spec.drafter->tapped_layers;
}

Decoder::Layer Decoder::load_layer(const layers::WeightLoader& loader, int index) const {
  const LayerSpec& layer_spec = spec_.layer(index);
  const std::string prefix = spec_.prefix_of(index);
  const auto connect = [&](const char* norm, const char* hc_name) {
    return layers::Residual::load(spec_.residual, loader, {prefix + norm, prefix + hc_name});
  };
  const layers::AttentionSite site{prefix + layer_spec.attention_name, hidden_size_,
                                   spec_.residual.norm_epsilon, spec_.ropes[layer_spec.rope]};
  Layer layer{connect("input_layernorm", "attn_hc."),
              std::visit([&](const auto& kind) { return kind.load(loader, site); }, layer_spec.attention),
              connect("post_attention_layernorm", "ffn_hc.")};
  if (const MoeSpec* moe = layer_spec.moe()) {
    const std::vector<std::string>& names = spec_.expert_names.routers;
    const auto found =
        std::ranges::find_if(names, [&](auto& name) { return loader.contains(prefix + name + ".weight"); });
    layer.router.emplace(moe->router, loader, prefix + (found != names.end() ? *found : names.front()),
                         hidden_size_, moe->routes_by_token ? spec_.vocab_size : 0);
  }
  if (layer_spec.ngrams) layer.ngrams.emplace(*layer_spec.ngrams, spec_.residual, loader, prefix + "ple.");
  return layer;
}

/// Calls `visit(input, first_row)` for each RowBlock of `sequences`, and takes the state snapshots due.
template <typename Visit>
void Decoder::for_each_block(ModelContext& context, int layer, int cache_layer, layers::MicroBatch& ubatch,
                             std::span<const SequenceSpan> sequences, const Visit& visit) const {
  const cache::LayerCache& cache = context.cache.layer(cache_layer);
  const Tensor angles = ubatch.angles.slice_cols(spec_.layer(layer).rope * rope_cols_, rope_cols_);
  for (const layers::RowBlock& block :
       layers::cut_into_blocks(sequences, ubatch.snapshots, context.device.block_rows())) {
    visit({context.device, context.scratch, cache, ubatch.replay_log, block.sequences,
           ubatch.all_normed().slice_rows(block.first_row, block.rows),
           angles.slice_rows(block.first_row, block.rows),
           ubatch.top_k.slice_rows(block.first_row, block.rows)},
          block.first_row);
    for (const cache::StateSnapshot& snapshot : block.snapshots)
      cache.copy_state(context.device, snapshot.from, snapshot.to);
  }
}

void Decoder::embed(ModelContext& context, layers::MicroBatch& ubatch) const {
  Device& device = context.device;
  const Tensor streams =
      ubatch.residual.reshape(device, ubatch.own_rows(), spec_.residual.streams * hidden_size_);
  const Tensor first = streams.slice_cols(0, hidden_size_);
  look_up_tokens(device, ubatch, first);
  for (int col = first.cols; col < streams.cols; col += first.cols)
    device.copy(first, streams.slice_cols(col, first.cols));
  ubatch.taps.reshape(device, ubatch.own_rows(), static_cast<int>(tapped_layers_.size()) * hidden_size_);
  begin_pass(context, ubatch);
}

void Decoder::look_up_tokens(Device& device, const layers::MicroBatch& ubatch, Tensor out) const {
  device.embed(*embeddings_.input, ubatch.own_tokens(), spec_.embedding_scale, out);
}

void Decoder::begin_pass(ModelContext& context, layers::MicroBatch& ubatch) const {
  Device& device = context.device;
  ubatch.top_k.reshape(device, ubatch.rows(), spec_.shared_top_k);
  if (rope_cols_ == 0) return;
  std::vector<int> positions;
  for (const SequenceSpan& span : ubatch.sequences) {
    for (int position = span.first_position; position < span.end_position(); ++position)
      positions.push_back(position);
  }
  const Tensor angles =
      ubatch.angles.reshape(device, ubatch.rows(), rope_cols_ * static_cast<int>(spec_.ropes.size()));
  for (int index = 0; const layers::Rope& rope : spec_.ropes) {
    rope.angles(device, positions, context.host_angles);
    device.upload(context.host_angles, angles.slice_cols(index++ * rope_cols_, rope_cols_));
  }
}

bool Decoder::look_up_ngrams(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  if (index == range_.end) return false;
  const std::optional<layers::NgramEmbedding>& ngrams = layer_at(index).ngrams;
  if (ngrams) ngrams->look_up(context.device, context.scratch, ubatch);
  return ngrams.has_value();
}

void Decoder::prepare(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  if (index == range_.end) return to_head_->read(context.device, context.scratch, ubatch);
  if (const std::optional<layers::NgramEmbedding>& ngrams = layer_at(index).ngrams) {
    for_each_block(context, index, spec_.ngram_cache_layer(index), ubatch, ubatch.sequences,
                   [&](const layers::AttentionInput& in, int row) { ngrams->add(in, row, ubatch); });
  }
  layer_at(index).to_attention->read(context.device, context.scratch, ubatch);
}

void Decoder::append_kv(ModelContext& context, int index, layers::MicroBatch& ubatch,
                        std::span<const SequenceSpan> sequences) const {
  for_each_block(context, index, index, ubatch, sequences,
                 [&](const layers::AttentionInput& in, int) { layer_at(index).attention->append_kv(in); });
}

void Decoder::begin_attention(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  Device& device = context.device;
  // In the last layer, a token that is no output only has to reach the cache.
  if (index + 1 == range_.end &&
      std::reduce(ubatch.output_counts.begin(), ubatch.output_counts.end()) < ubatch.rows()) {
    append_kv(context, index, ubatch, ubatch.spans_before_outputs());
    ubatch.keep_only_outputs(device);
  }
  ubatch.update.reshape(device, ubatch.own_rows(), hidden_size_);
  if (ubatch.is_sharded())
    ubatch.own_heads.reshape(device, ubatch.rows(), layer_at(index).attention->output().inputs / shards_);
}

void Decoder::attend(ModelContext& context, int index, layers::MicroBatch& ubatch, int first_row,
                     int rows) const {
  const layers::Attention& attention = *layer_at(index).attention;
  const auto attend_block = [&](const layers::AttentionInput& in, int row) {
    const Tensor heads = attention.attend(in);
    if (ubatch.is_sharded()) return in.device.copy(heads, ubatch.own_heads.slice_rows(row, heads.rows));
    in.device.linear(heads, attention.output(), ubatch.update.slice_rows(row, heads.rows));
  };
  for_each_block(context, index, index, ubatch, ubatch.spans_of(first_row, rows), attend_block);
}

void Decoder::route(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  const Layer& layer = layer_at(index);
  if (ubatch.is_sharded()) context.device.linear(ubatch.all_heads, layer.attention->output(), ubatch.update);
  layer.to_attention->write(context.device, ubatch);
  layer.to_ffn->read(context.device, context.scratch, ubatch);
  if (layer.router) {
    layer.router->route(context.device, ubatch);
  } else {
    const int slices = layers::dense_slices(std::get<DenseSpec>(spec_.layer(index).ffn).width);
    ubatch.routes = std::make_shared<Routes>(layers::choose_all_experts(ubatch.own_rows(), slices));
  }
  ubatch.update.reshape(context.device, ubatch.own_rows(), hidden_size_);
}

void Decoder::merge(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  Device& device = context.device;
  layer_at(index).to_ffn->write(device, ubatch);
  const auto tap = std::ranges::find(tapped_layers_, index);
  if (tap == tapped_layers_.end()) return;
  const int col = static_cast<int>(tap - tapped_layers_.begin()) * hidden_size_;
  layers::sum_streams(device, ubatch.residual, ubatch.taps.slice_cols(col, hidden_size_));
}

void Decoder::logits(ModelContext& context, layers::MicroBatch& ubatch, std::span<const int> rows,
                     Tensor out) const {
  Device& device = context.device;
  device.gather(ubatch.all_normed(), rows, context.head_input.reshape(device, out.rows, hidden_size_));
  device.linear(context.head_input, *embeddings_.head, out);
}

}  // namespace cleave::models
