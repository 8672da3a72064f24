#include "layers/ngram_embedding.hpp"

#include <cmath>

namespace cleave::layers {

NgramEmbedding::NgramEmbedding(const NgramSpec& spec, const ResidualSpec& residual,
                               const WeightLoader& loader, const std::string& name)
    : residual_(residual), heads_(spec.heads()), table_(spec, loader, name + "ple_embedding.") {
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
          .scratch_cols = 3 * cols + spec.cols,
          .replay_cols = cols};
}

std::vector<std::int64_t> NgramEmbedding::rows_of_own_tokens(const MicroBatch& ubatch) const {
  const int own_start = ubatch.shard_starts[ubatch.shard];
  std::vector<std::int64_t> rows;
  for (std::size_t index = 0; index < ubatch.sequences.size(); ++index) {
    const SequenceSpan& span = ubatch.sequences[index];
    std::vector<TokenId> so_far = ubatch.histories[index];
    for (int row = span.first_row; row < span.first_row + span.tokens; ++row) {
      so_far.push_back(ubatch.tokens[row]);
      if (row >= own_start && row < own_start + ubatch.own_rows()) table_.hash(so_far, rows);
    }
  }
  return rows;
}

void NgramEmbedding::look_up(Device& device, AttentionScratch& scratch, MicroBatch& ubatch) const {
  const int hidden = residual_.hidden_size;
  const std::vector<std::int64_t> table_rows = rows_of_own_tokens(ubatch);
  ubatch.normed.reshape(device, ubatch.own_rows(), hidden + residual_.streams);
  for (int first = 0; first < ubatch.own_rows(); first += device.block_rows()) {
    const int rows = std::min(device.block_rows(), ubatch.own_rows() - first);
    const Tensor out = ubatch.normed.slice_rows(first, rows);
    table_.read(device, std::span(table_rows).subspan(1L * first * heads_, 1L * rows * heads_),
                scratch.host_rows);
    const Tensor embedded = scratch.queries.reshape(device, rows, key_->inputs);
    device.upload(scratch.host_rows, embedded);
    const Tensor keys = scratch.keys.reshape(device, rows, key_->outputs);
    device.linears(embedded, std::array{Projection{key_.get(), keys},
                                        Projection{value_.get(), out.slice_cols(0, hidden)}});

    const Tensor queries = scratch.streams.reshape(device, rows, keys.cols);
    norm_streams(device, keys, hidden, key_norm_, residual_.norm_epsilon, keys);
    norm_streams(device, ubatch.residual.slice_rows(first, rows), hidden, query_norm_, residual_.norm_epsilon,
                 queries);
    for (int stream = 0; stream < residual_.streams; ++stream) {
      device.signed_root_dots(keys.slice_cols(stream * hidden, hidden),
                              queries.slice_cols(stream * hidden, hidden),
                              out.slice_cols(hidden + stream, 1));
    }
  }
}

void NgramEmbedding::add(const AttentionInput& in, int first_row, MicroBatch& ubatch) const {
  Device& device = in.device;
  const int hidden = residual_.hidden_size;
  const Tensor gated = in.scratch.streams.reshape(device, in.x.rows, key_->outputs);
  for (int stream = 0; stream < residual_.streams; ++stream) {
    device.gate({in.x.slice_cols(0, hidden), in.x.slice_cols(hidden + stream, 1),
                 gated.slice_cols(stream * hidden, hidden)});
  }
  const Tensor normed = in.scratch.queries.reshape(device, gated.rows, gated.cols);
  norm_streams(device, gated, hidden, convolution_norm_, residual_.norm_epsilon, normed);
  const Tensor convolved = convolution_.apply(in, normed, in.cache.tensors.front(), in.scratch.convolved);

  const int own_start = ubatch.shard_starts[ubatch.shard];
  const int first = std::max(first_row, own_start);
  const int rows = std::min(first_row + gated.rows, own_start + ubatch.own_rows()) - first;
  if (rows <= 0) return;
  for (const Tensor& term : {gated, convolved})
    device.add_scaled(term.slice_rows(first - first_row, rows), 1,
                      ubatch.residual.slice_rows(first - own_start, rows));
}

}  // namespace cleave::layers
