#include "layers/ngram_embedding.hpp"

#include <cmath>

namespace cleave::layers {

NgramEmbedding::NgramEmbedding(const NgramSpec& spec, const ResidualSpec& residual,
                               const WeightLoader& loader, const std::string& name)
    : residual_(residual), heads_(spec.heads()), shard_(loader.shard) {
  if (shard_.index == 0) table_.emplace(spec, loader, name + "ple_embedding.");
  const int cols = residual.streams * residual.hidden_size;
  key_ = loader.linear(name + "key_proj", cols, spec.cols);
  value_ = loader.linear(name + "value_proj", residual.hidden_size, spec.cols);
  key_norm_ =
      loader.norm_weight(name + "norm_key", cols, static_cast<float>(1 / std::sqrt(residual.hidden_size)));
  query_norm_ = loader.norm_weight(name + "norm_query", cols);
  convolution_norm_ = loader.norm_weight(name + "norm_conv", cols);
  convolution_ = {loader, loader.tensor(name + "conv1d.weight", {cols, 1, spec.convolution_width}),
                  /*dilation=*/spec.max_order};
}

AttentionShape NgramEmbedding::shape(const NgramSpec& spec, const ResidualSpec& residual) {
  const int cols = residual.streams * residual.hidden_size;
  return {.state = {.tensors = {ShortConvolution::state(cols, spec.convolution_width, spec.max_order)}},
          .scratch_cols = 3 * cols + residual.hidden_size,
          .replay_cols = cols};
}

void NgramEmbedding::look_up(Device& device, AttentionScratch& scratch, MicroBatch& ubatch) const {
  Gather from_leader{std::vector<Tensor>(shard_.count)};
  from_leader.parts.front() = ubatch.embedded.reshape(device, ubatch.rows(), key_->inputs);
  ubatch.gathers.push_back(from_leader);
  if (!table_) return;

  std::vector<std::int64_t> table_rows;
  for (std::size_t index = 0; const SequenceSpan& span : ubatch.sequences) {
    std::vector<TokenId> so_far = ubatch.histories[index++];
    for (const TokenId token : std::span(ubatch.tokens).subspan(span.first_row, span.tokens)) {
      so_far.push_back(token);
      table_->hash(so_far, table_rows);
    }
  }
  for (int first = 0; first < ubatch.rows(); first += device.block_rows()) {
    const int rows = std::min(device.block_rows(), ubatch.rows() - first);
    table_->read(device, std::span(table_rows).subspan(1L * first * heads_, 1L * rows * heads_),
                 scratch.host_rows);
    device.upload(scratch.host_rows, ubatch.embedded.slice_rows(first, rows));
  }
}

/// Each token's value, and then the logit of each stream's gate.
Tensor NgramEmbedding::value_and_gates(const AttentionInput& in, Tensor embedded, Tensor residual) const {
  Device& device = in.device;
  const int hidden = residual_.hidden_size;
  const Tensor out = in.scratch.gates.reshape(device, embedded.rows, hidden + residual_.streams);
  const Tensor keys = in.scratch.keys.reshape(device, embedded.rows, key_->outputs);
  device.linears(embedded, std::array{Projection{key_.get(), keys},
                                      Projection{value_.get(), out.slice_cols(0, hidden)}});

  const Tensor queries = in.scratch.streams.reshape(device, keys.rows, keys.cols);
  norm_streams(device, keys, hidden, key_norm_, residual_.norm_epsilon, keys);
  norm_streams(device, residual, hidden, query_norm_, residual_.norm_epsilon, queries);
  for (int stream = 0; stream < residual_.streams; ++stream) {
    device.signed_root_dots(keys.slice_cols(stream * hidden, hidden),
                            queries.slice_cols(stream * hidden, hidden), out.slice_cols(hidden + stream, 1));
  }
  return out;
}

void NgramEmbedding::add(const AttentionInput& in, int first_row, MicroBatch& ubatch) const {
  Device& device = in.device;
  const int hidden = residual_.hidden_size;
  const Tensor residual = ubatch.residual.slice_rows(first_row, in.x.rows);
  const Tensor both = value_and_gates(in, ubatch.embedded.slice_rows(first_row, residual.rows), residual);
  const Tensor gated = in.scratch.streams.reshape(device, residual.rows, residual.cols);
  for (int stream = 0; stream < residual_.streams; ++stream) {
    device.gate({both.slice_cols(0, hidden), both.slice_cols(hidden + stream, 1),
                 gated.slice_cols(stream * hidden, hidden)});
  }
  const Tensor normed = in.scratch.queries.reshape(device, gated.rows, gated.cols);
  norm_streams(device, gated, hidden, convolution_norm_, residual_.norm_epsilon, normed);
  const Tensor convolved = convolution_.apply(in, normed, in.cache.tensors.front(), in.scratch.convolved);
  for (const Tensor& term : {gated, convolved}) device.add_scaled(term, 1, residual);
}

}  // namespace cleave::layers
