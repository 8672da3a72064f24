#include "layers/compressed_attention.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>

namespace cleave::layers {
namespace {

class CompressedAttention final : public Attention {
 public:
  CompressedAttention(const CompressedSpec& spec, const WeightLoader& loader, const AttentionSite& site)
      : heads_(spec.heads_of(loader.shard).count),
        head_dim_(spec.head_dim),
        rotary_dim_(site.rope.cols()),
        window_(spec.window),
        is_bidirectional_(spec.is_bidirectional),
        norm_epsilon_(site.norm_epsilon) {
    const std::string& name = site.name;
    const Run own = spec.heads_of(loader.shard);
    // DSpark catches up with `append_kv` alone, where no gather could come between.
    WeightLoader sharing = loader;
    if (spec.is_bidirectional) sharing.shard = {};
    query_down_ = shared.add({sharing, name + "q_a_proj", spec.query_rank, site.hidden_size});
    query_norm_ = loader.norm_weight(name + "q_a_norm", spec.query_rank);
    query_up_ =
        loader.linear(own.times(head_dim_), name + "q_b_proj", spec.heads * head_dim_, spec.query_rank);
    unit_norm_ = loader.upload(std::vector<float>(head_dim_, 1));
    key_ = shared.add({sharing, name + "kv_proj", head_dim_, site.hidden_size});
    key_norm_ = loader.norm_weight(name + "kv_norm", head_dim_);
    sinks_ = loader.upload(
        loader.tensor(name + "sinks", {spec.heads}).slice_cols(own.first, own.count).read_all());

    const int ranks = spec.result_cols();
    const StoredMatrix down =
        loader.matrix(name + "o_a_proj", ranks, spec.heads * head_dim_ / spec.output_groups);
    const Cut groups = loader.shard.cut(spec.output_groups);
    const Run own_ranks = groups.held().times(spec.output_rank);
    for (int first = own_ranks.first; first < own_ranks.end(); first += spec.output_rank)
      output_down_.push_back(loader.pack(down.slice_rows(first, spec.output_rank), WeightUse::dense));
    result_cols = groups.times(spec.output_rank);
    output = {loader, name + "o_b_proj", site.hidden_size, ranks};
    load_compressors(spec, sharing, site);
  }

  void append_kv(const AttentionInput& in) const override {
    in.device.store_recent(project_kv(in, {}), in.sequences);
  }

  Tensor attend(const AttentionInput& in) const override {
    Device& device = in.device;
    AttentionScratch& scratch = in.scratch;
    const bool runs_indexer = indexer_ && indexer_->spec.selects(in);
    std::vector of_input = {in.onto(query_down_, scratch.query_latent)};
    std::vector of_latent = {in.onto(query_up_, scratch.heads)};
    if (runs_indexer) {
      of_input.push_back(indexer_->weight_projection(in));
      of_latent.push_back(indexer_->query_projection(in));
    }
    const RecentRows window = project_kv(in, std::move(of_input));

    device.rms_norm(scratch.query_latent, query_norm_, norm_epsilon_, scratch.query_latent);
    device.linears(scratch.query_latent, of_latent);
    const Tensor heads = scratch.heads;
    device.norm_rope({heads, unit_norm_, norm_epsilon_, in.angles});
    std::optional<Selection> selection;
    if (runs_indexer) selection = Selection{indexer_->top_k(in, compressors_.back().entries(in), heads)};

    const LatentAttentionArgs args{
        .heads = heads,
        .key_cols = head_dim_,
        .value_cols = head_dim_,
        .scale = static_cast<float>(1 / std::sqrt(head_dim_)),
        .sequences = in.sequences,
        .window = window,
        .entries = compressors_.empty() ? std::nullopt : std::optional(compressors_.front().entries(in)),
        .selection = selection,
        .sinks = sinks_,
    };
    if (is_bidirectional_) {
      attend_both_ways(in, window, args);
    } else {
      device.latent_attention(args);
      // After attention, as the batch's first tokens need the rows of the ring that this overwrites.
      device.store_recent(window, in.sequences);
    }

    device.rope(heads.split_rows(heads_).slice_cols(head_dim_ - rotary_dim_, rotary_dim_), in.angles,
                RopeStyle::interleaved_inverse);
    const Tensor groups = scratch.queries.reshape(
        device, in.x.rows, static_cast<int>(output_down_.size()) * output_down_.front()->outputs);
    device.linear_by_group(heads, output_down_, groups);
    return groups;
  }

 private:
  void load_compressors(const CompressedSpec& spec, const WeightLoader& loader, AttentionSite site) {
    for (int index = 0; const CompressorSpec& compressor : spec.compressors()) {
      site.name += compressors_.empty() ? "compressor." : "indexer.";
      compressors_.emplace_back(compressor, index++, loader, site, shared);
    }
    if (compressors_.size() < 2) return;
    const IndexerSpec& shape = spec.indexer;
    indexer_ =
        Indexer{shape, shape.head_dim - rotary_dim_,
                loader.linear(site.name + "q_b_proj", shape.query_cols(), spec.query_rank),
                shared.add({loader, site.name + "scorer.weights_proj", shape.heads, site.hidden_size})};
  }

  /// Runs the compressors, and returns the tokens' rows for the sliding window. `projections` are others of
  /// the layer's input, which are fused with those needed here.
  RecentRows project_kv(const AttentionInput& in, std::vector<SharedProjection> projections) const {
    projections.push_back(in.onto(key_, in.scratch.keys));
    for (const Compressor& compressor : compressors_)
      std::ranges::copy(compressor.projections(in), std::back_inserter(projections));
    in.project(projections);

    for (const Compressor& compressor : compressors_) compressor.compress(in);
    const CacheTensor& ring = in.cache.tensors.front();
    const Tensor rounded = in.scratch.rounded_keys.reshape(in.device, in.x.rows, head_dim_, ring.rows.dtype);
    in.device.norm_rope({in.scratch.keys, key_norm_, norm_epsilon_, in.angles, rounded});
    return {ring, rounded, window_};
  }

  /// The spans, which are of one length, go into the ring's spare rows. Each token then attends as if it were
  /// the last of its span, with a window that is as much wider.
  static void attend_both_ways(const AttentionInput& in, RecentRows window, LatentAttentionArgs args) {
    in.device.store_recent(window, in.sequences);
    std::vector<SequenceSpan> as_last;
    std::vector<int> last_rows;
    for (const SequenceSpan& span : in.sequences) {
      for (int row = span.first_row; row < span.first_row + span.tokens; ++row) {
        as_last.push_back({row, 1, span.end_position() - 1, span.pages, span.state_slot});
        last_rows.push_back(span.first_row + span.tokens - 1);
      }
    }
    in.device.gather(in.scratch.keys, last_rows, window.fresh);
    window.width += in.sequences.front().tokens;
    args.sequences = as_last;
    args.window = window;
    in.device.latent_attention(args);
  }

  int heads_;  // of this shard
  int head_dim_, rotary_dim_, window_;
  bool is_bidirectional_;
  float norm_epsilon_;
  const SharedLinear *query_down_, *key_;
  WeightPtr query_up_;
  std::vector<WeightPtr> output_down_;  // by group
  Scratch query_norm_, unit_norm_, key_norm_, sinks_;
  std::vector<Compressor> compressors_;
  std::optional<Indexer> indexer_;
};

}  // namespace

std::vector<CompressorSpec> CompressedSpec::compressors() const {
  switch (ratio) {
    case 0: return {};
    case kIndexedRatio: return {{head_dim, ratio, true}, {indexer.head_dim, ratio, true}};
    default: return {{head_dim, ratio, false}};
  }
}

AttentionShape CompressedSpec::shape(double hidden_size, const Shard& shard) const {
  const int query_cols = heads_of(shard).count * head_dim;
  const bool is_indexed = ratio == kIndexedRatio;
  AttentionShape layer{.state = {.tensors = {{.cols = head_dim, .state_rows = window, .is_ring = true}}},
                       .page_tokens = kHeavyRatio,
                       .result_cols = result_cols(),
                       .parameters = hidden_size * (query_rank + head_dim + result_cols()) +
                                     1.0 * heads * head_dim * (query_rank + output_rank),
                       .scratch_cols = query_cols + result_cols() + indexer.query_cols(),
                       .scans = {{1, window, head_dim, 2 * query_cols}},
                       .shared_cols = query_rank + head_dim + (is_indexed ? indexer.heads : 0)};
  for (const CompressorSpec& compressor : compressors()) {
    std::ranges::copy(compressor.tensors(), std::back_inserter(layer.state.tensors));
    const int projected_cols = 2 * compressor.open_entries() * compressor.cols;
    layer.replay_cols += projected_cols;
    layer.shared_cols += projected_cols;
  }
  if (ratio > 0) layer.scans.push_back({ratio, is_indexed ? indexer.top_k : 0, head_dim, 2 * query_cols});
  if (is_indexed) layer.scans.push_back(indexer.scan());
  return layer;
}

std::unique_ptr<const Attention> CompressedSpec::load(const WeightLoader& loader,
                                                      const AttentionSite& site) const {
  return std::make_unique<CompressedAttention>(*this, loader, site);
}

}  // namespace cleave::layers
