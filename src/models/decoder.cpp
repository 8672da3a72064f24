#include "models/decoder.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "layers/gated_mlp.hpp"

namespace cleave::models {

namespace {

/// The rows of `tokens`, ordered by the shard that has each in its part of the vocabulary.
struct TokensByShard {
  Cut rows;
  std::vector<int> row_of_token;

  TokensByShard(std::span<const TokenId> tokens, const Cut& vocabulary)
      : rows{{0}, vocabulary.shard}, row_of_token(tokens.size()) {
    for (int row = 0, shard = 0; shard < vocabulary.shards(); ++shard) {
      const Run part = vocabulary.of(shard);
      for (std::size_t index = 0; index < tokens.size(); ++index) {
        if (tokens[index] >= part.first && tokens[index] < part.end()) row_of_token[index] = row++;
      }
      rows.edges.push_back(row);
    }
  }
};

}  // namespace

Embeddings Embeddings::load(const DecoderSpec& spec, const layers::WeightLoader& loader) {
  const auto load = [&](const char* name) {
    return std::make_shared<layers::SplitLinear>(loader, name, spec.vocab_size, spec.residual.hidden_size);
  };
  const std::shared_ptr input = load("model.embed_tokens");
  return {input, spec.tied_head ? input : load("lm_head")};
}

Decoder::Decoder(const DecoderSpec& spec, const layers::WeightLoader& loader, Embeddings embeddings,
                 LayerRange range, const HeadNames& head_names)
    : spec_(spec),
      range_(range),
      hidden_size_(spec.residual.hidden_size),
      rope_cols_(spec.ropes.front().cols()),
      is_sharded_(loader.shard.count > 1),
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
    visit(
        {context.device, context.scratch, cache, ubatch.replay_log, block.sequences,
         ubatch.normed.slice_rows(block.first_row, block.rows),
         angles.slice_rows(block.first_row, block.rows), ubatch.top_k.slice_rows(block.first_row, block.rows),
         ubatch.projected.slice_rows(block.first_row, block.rows)},
        block.first_row);
    for (const cache::StateSnapshot& snapshot : block.snapshots)
      cache.copy_state(context.device, snapshot.from, snapshot.to);
  }
}

void Decoder::look_up_tokens(ModelContext& context, layers::MicroBatch& ubatch) const {
  if (!is_sharded_) return;
  const layers::SplitLinear& table = *embeddings_.input;
  const Run part = table.cut.own();
  std::vector<TokenId> own;
  for (const TokenId token : ubatch.tokens) {
    if (token >= part.first && token < part.end()) own.push_back(token - part.first);
  }
  const Tensor all = ubatch.embedded.reshape(context.device, ubatch.rows(), hidden_size_);
  const Gather& gather = ubatch.gathers.emplace_back(
      Gather::of_rows(all, TokensByShard(ubatch.tokens, table.cut).rows, /*reveals_tokens=*/true));
  context.device.embed(*table.weight, own, spec_.embedding_scale, gather.parts[table.cut.shard]);
}

void Decoder::embed(ModelContext& context, layers::MicroBatch& ubatch) const {
  Device& device = context.device;
  const Tensor streams =
      ubatch.residual.reshape(device, ubatch.rows(), spec_.residual.streams * hidden_size_);
  const Tensor first = streams.slice_cols(0, hidden_size_);
  place_embeddings(device, ubatch, first);
  for (int col = first.cols; col < streams.cols; col += first.cols)
    device.copy(first, streams.slice_cols(col, first.cols));
  ubatch.taps.reshape(device, ubatch.rows(), static_cast<int>(tapped_layers_.size()) * hidden_size_);
  begin_pass(context, ubatch);
}

void Decoder::place_embeddings(Device& device, const layers::MicroBatch& ubatch, Tensor out) const {
  const layers::SplitLinear& table = *embeddings_.input;
  if (!is_sharded_) return device.embed(*table.weight, ubatch.tokens, spec_.embedding_scale, out);
  device.gather(ubatch.embedded, TokensByShard(ubatch.tokens, table.cut).row_of_token, out);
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

void Decoder::look_up_ngrams(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  if (index == range_.end) return;
  const std::optional<layers::NgramEmbedding>& ngrams = layer_at(index).ngrams;
  if (ngrams) ngrams->look_up(context.device, context.scratch, ubatch);
}

void Decoder::prepare(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  const int shared_cols = index == range_.end ? 0 : layer_at(index).attention->shared.cols();
  ubatch.projected.reshape(context.device, ubatch.rows(), shared_cols);
  if (index == range_.end) return to_head_->read(context.device, context.scratch, ubatch);
  if (const std::optional<layers::NgramEmbedding>& ngrams = layer_at(index).ngrams) {
    for_each_block(context, index, spec_.ngram_cache_layer(index), ubatch, ubatch.sequences,
                   [&](const layers::AttentionInput& in, int row) { ngrams->add(in, row, ubatch); });
  }
  layer_at(index).to_attention->read(context.device, context.scratch, ubatch);
}

void Decoder::project_input(ModelContext& context, int index, layers::MicroBatch& ubatch, Run rows) const {
  if (ubatch.projected.cols == 0) return;
  layer_at(index).attention->shared.run(context.device, ubatch.normed.slice_rows(rows.first, rows.count),
                                        ubatch.projected.slice_rows(rows.first, rows.count), ubatch.gathers);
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
  ubatch.update.reshape(device, ubatch.rows(), hidden_size_);
  if (is_sharded_)
    ubatch.heads.reshape(device, ubatch.rows(), layer_at(index).attention->result_cols.total());
}

void Decoder::attend(ModelContext& context, int index, layers::MicroBatch& ubatch, Run rows) const {
  const layers::Attention& attention = *layer_at(index).attention;
  const Run own = attention.result_cols.own();
  const auto attend_block = [&](const layers::AttentionInput& in, int row) {
    const Tensor heads = attention.attend(in);
    if (!is_sharded_) {
      attention.output.run(in.device, heads, ubatch.update.slice_rows(row, heads.rows));
    } else if (own.count > 0) {
      in.device.copy(heads, ubatch.heads.slice_rows(row, heads.rows).slice_cols(own.first, own.count));
    }
  };
  for_each_block(context, index, index, ubatch, ubatch.spans_of(rows.first, rows.count), attend_block);
  if (is_sharded_)
    ubatch.gathers.push_back(
        Gather::of_cols(ubatch.heads.slice_rows(rows.first, rows.count), attention.result_cols));
}

void Decoder::project_output(ModelContext& context, int index, layers::MicroBatch& ubatch, Run rows) const {
  const layers::SplitLinear& output = layer_at(index).attention->output;
  const Tensor out = ubatch.update.slice_rows(rows.first, rows.count);
  output.run(context.device, ubatch.heads.slice_rows(rows.first, rows.count), out);
  ubatch.gathers.push_back(Gather::of_cols(out, output.cut));
}

void Decoder::route(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  const Layer& layer = layer_at(index);
  layer.to_attention->write(context.device, ubatch);
  layer.to_ffn->read(context.device, context.scratch, ubatch);
  if (layer.router) {
    layer.router->route(context.device, ubatch);
  } else {
    const int slices = layers::dense_slices(std::get<DenseSpec>(spec_.layer(index).ffn).width);
    ubatch.routes = std::make_shared<Routes>(layers::choose_all_experts(ubatch.rows(), slices));
  }
  ubatch.update.reshape(context.device, ubatch.rows(), hidden_size_);
}

void Decoder::merge(ModelContext& context, int index, layers::MicroBatch& ubatch) const {
  Device& device = context.device;
  layer_at(index).to_ffn->write(device, ubatch);
  const auto tap = std::ranges::find(tapped_layers_, index);
  if (tap == tapped_layers_.end()) return;
  const int col = static_cast<int>(tap - tapped_layers_.begin()) * hidden_size_;
  layers::sum_streams(device, ubatch.residual, ubatch.taps.slice_cols(col, hidden_size_));
}

Gather Decoder::logits(ModelContext& context, layers::MicroBatch& ubatch, std::span<const int> rows,
                       Tensor out) const {
  Device& device = context.device;
  device.gather(ubatch.normed, rows, context.head_input.reshape(device, out.rows, hidden_size_));
  embeddings_.head->run(device, context.head_input, out);
  return Gather::of_cols(out, embeddings_.head->cut);
}

}  // namespace cleave::models
