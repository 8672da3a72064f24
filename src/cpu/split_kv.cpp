#include "cpu/split_kv.hpp"

#include <bit>
#include <utility>

#include "base/elementary.hpp"

namespace cleave::cpu {
namespace {

/// The layout and arithmetic of one job's partials.
class Partials {
 public:
  // Rows take whole panels and one more cache line, so that they do not compete for one cache set.
  Partials(const Workers& workers, int max_queries, int cols)
      : weighted_sum_(workers.conversions(DType::float32).weighted_sum),
        max_queries_(max_queries),
        cols_(cols),
        stride_(round_up(cols, workers.kernels().panel_outputs) + kCacheLineBytes / size_of(DType::float32)) {
  }

  std::int64_t bytes() const {
    return round_up<std::int64_t>(max_queries_ * (stride_ * sizeof(float) + sizeof(SoftmaxMass)),
                                  kCacheLineBytes);
  }

  SplitKvPartial at(std::byte* memory, int index) const {
    auto* sums = reinterpret_cast<float*>(memory + index * bytes());
    return {sums, stride_, reinterpret_cast<SoftmaxMass*>(sums + max_queries_ * stride_)};
  }

  /// Merges the leaves from `first` to `end` that lie in the subtree of `size` at `root`. `leaf(index,
  /// depth)` gives one, and its depth is how many partials are waiting to be merged with it.
  template <typename Leaf>
  SplitKvPartial merge_tree(int queries, int first, int end, int root, int size, int depth,
                            const Leaf& leaf) const {
    if (size == 1) return leaf(root, depth);
    const int middle = root + size / 2;
    if (middle <= first) return merge_tree(queries, first, end, middle, size / 2, depth, leaf);
    const SplitKvPartial left = merge_tree(queries, first, end, root, size / 2, depth, leaf);
    if (middle < end)
      merge(queries, left, merge_tree(queries, first, end, middle, size / 2, depth + 1, leaf));
    return left;
  }

  void normalize(SplitKvPartial whole, int query, float* out) const {
    const std::byte* sums = sums_of(whole, query);
    const float scale = 1 / whole.masses[query].total;
    weighted_sum_(&sums, &scale, 1, cols_, out);
  }

  void merge(int queries, SplitKvPartial left, SplitKvPartial right) const {
    for (int query = 0; query < queries; ++query) {
      SoftmaxMass& ours = left.masses[query];
      const SoftmaxMass theirs = right.masses[query];
      if (theirs.total == 0) continue;
      if (ours.total == 0) {
        std::copy_n(right.sums + query * stride_, cols_, left.sums + query * stride_);
        ours = theirs;
        continue;
      }
      float weights[] = {1, 1};
      weights[ours.peak < theirs.peak ? 0 : 1] =
          static_cast<float>(math::exp(-std::abs(ours.peak - theirs.peak)));
      const std::byte* sums[] = {sums_of(left, query), sums_of(right, query)};
      weighted_sum_(sums, weights, 2, cols_, left.sums + query * stride_);
      ours = {std::max(ours.peak, theirs.peak), ours.total * weights[0] + theirs.total * weights[1]};
    }
  }

 private:
  const std::byte* sums_of(SplitKvPartial partial, int query) const {
    return reinterpret_cast<const std::byte*>(partial.sums + query * stride_);
  }

  decltype(ConversionKernels::weighted_sum) weighted_sum_;
  int max_queries_;
  int cols_;
  std::int64_t stride_;
};

}  // namespace

void SplitKvAttention::run(Workers& workers, std::span<const QueryGroup> groups, int value_cols,
                           std::int64_t scratch_bytes) {
  std::vector<Reduction> reductions;
  reductions.reserve(groups.size());
  int max_queries = 0;
  for (const QueryGroup& group : groups) {
    reductions.push_back({group.first_split, group.end_split, group.queries});
    max_queries = std::max(max_queries, group.queries);
  }
  const ReductionPlan plan = workers.plan_reductions(reductions);
  const Partials partials(workers, max_queries, value_cols);

  // A group's only piece keeps its result in the thread's workspace. Others leave theirs in the shared one.
  std::vector<int> shared_place(plan.pieces.size());
  int shared_places = 0;
  for (int index = 0; const Piece& piece : plan.pieces)
    shared_place[index++] = piece.is_whole_item() ? -1 : shared_places++;
  std::byte* const shared = workers.shared_workspace().reserve(shared_places * partials.bytes());
  std::vector<SplitKvPartial> results(plan.pieces.size());

  const auto attend_piece = [&](int index, Workspace& workspace) {
    const Piece& piece = plan.pieces[index];
    const std::int64_t stack_bytes = std::bit_width<unsigned>(piece.block_units) * partials.bytes();
    std::byte* const stack = workspace.reserve(stack_bytes + scratch_bytes);
    const auto attend_split = [&](int split, int depth) {
      const SplitKvPartial out = depth == 0 && shared_place[index] >= 0
                                     ? partials.at(shared, shared_place[index])
                                     : partials.at(stack, depth);
      attend(piece.item, split, out, stack + stack_bytes, split > piece.first_unit);
      return out;
    };
    results[index] =
        partials.merge_tree(groups[piece.item].queries, piece.first_unit, piece.end_unit,
                            piece.block() * piece.block_units, piece.block_units, 0, attend_split);
  };
  const auto merge = [&](int left, int right) {
    partials.merge(groups[plan.pieces[left].item].queries, results[left], results[right]);
  };
  const auto finish = [&](int index) {
    const int group = plan.pieces[index].item;
    for (int query = 0; query < groups[group].queries; ++query)
      partials.normalize(results[index], query, result(group, query));
  };
  workers.map_reduce("attention", plan, attend_piece, merge, finish);
}

}  // namespace cleave::cpu
