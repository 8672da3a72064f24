#include <functional>
#include <vector>

#include "cpu/ops.hpp"
#include "cpu/split_kv.hpp"

namespace cleave::cpu {
namespace {

// Enough query rows to repay reading a page, and few enough for their sums to stay in the nearest caches.
constexpr int kGroupRows = 96;
constexpr int kSplitPages = 512 / kPageTokens;

const AttentionKernels& kernels_for(const KernelTable& kernels, KvShape shape) {
  return kernels.attention[static_cast<int>(shape.dtype)];
}

/// Cuts every span at the positions that are multiples of `tokens`.
std::vector<SequenceSpan> cut(std::span<const SequenceSpan> spans, int tokens) {
  std::vector<SequenceSpan> pieces;
  for (const SequenceSpan& span : spans) {
    for (int done = 0; done < span.tokens; done += pieces.back().tokens) {
      const int position = span.first_position + done;
      const int count = std::min(tokens - position % tokens, span.tokens - done);
      pieces.push_back({span.first_row + done, count, position, span.pages});
    }
  }
  return pieces;
}

/// A group of queries is some tokens of one sequence, with the query heads that share one KV head.
class PagedAttention final : SplitKvAttention {
 public:
  PagedAttention(const KernelTable& kernels, const AttentionArgs& args)
      : args_(args),
        shape_(args.cache.shape),
        kernels_(kernels_for(kernels, shape_)),
        group_heads_(args.queries.cols / shape_.heads / shape_.head_dim),
        pieces_(cut(args.cache.sequences, max_tokens())) {
    std::ranges::sort(pieces_, std::greater{}, &SequenceSpan::first_position);  // the longest tasks first
  }

  void run(Workers& workers) {
    constexpr int kSplitKeys = kSplitPages * kPageTokens;
    std::vector<QueryGroup> groups;
    groups.reserve(shape_.heads * pieces_.size());
    // Head after head, so that the threads work on the same keys at about the same time.
    for (int head = 0; head < shape_.heads; ++head) {
      for (const SequenceSpan& piece : pieces_) {
        const int first_key = args_.window > 0 ? std::max(piece.first_position + 1 - args_.window, 0) : 0;
        groups.push_back({piece.tokens * group_heads_, first_key / kSplitKeys,
                          ceil_div(piece.end_position(), kSplitKeys)});
      }
    }
    SplitKvAttention::run(workers, groups, shape_.head_dim,
                          kernels_.scratch_bytes(max_tokens(), group_heads_, shape_.head_dim));
  }

 private:
  int max_tokens() const { return ceil_div(kGroupRows, group_heads_); }
  const SequenceSpan& piece_of(int group) const { return pieces_[group % pieces_.size()]; }
  std::int64_t kv_head_of(int group) const { return group / std::ssize(pieces_); }

  void attend(int group, int split, SplitKvPartial out, std::byte* scratch,
              bool is_same_task) const override {
    const SequenceSpan& piece = piece_of(group);
    const std::int64_t head_bytes = kernels_.head_bytes(shape_.head_dim);
    kernels_.attend({
        .queries =
            floats(args_.queries, piece.first_row) + kv_head_of(group) * group_heads_ * shape_.head_dim,
        .query_stride = float_stride(args_.queries),
        .tokens = piece.tokens,
        .heads = group_heads_,
        .head_dim = shape_.head_dim,
        .first_position = piece.first_position,
        .window = args_.window,
        .scale = args_.scale,
        .cache = args_.cache.pages + kv_head_of(group) * head_bytes,
        .page_bytes = head_bytes * shape_.heads,
        .pages = piece.pages.data(),
        .first_page = split * kSplitPages,
        .end_page = (split + 1) * kSplitPages,
        .scratch = scratch,
        .has_packed_queries = is_same_task,
        .out = out,
    });
  }

  float* result(int group, int query) const override {
    const std::int64_t head = kv_head_of(group) * group_heads_ + query % group_heads_;
    return floats(args_.out, piece_of(group).first_row + query / group_heads_) + head * shape_.head_dim;
  }

  const AttentionArgs& args_;
  KvShape shape_;
  const AttentionKernels& kernels_;
  int group_heads_;
  std::vector<SequenceSpan> pieces_;
};

}  // namespace

// A page holds its KV heads one after another.
std::int64_t page_bytes(const KernelTable& kernels, KvShape shape) {
  return shape.heads * kernels_for(kernels, shape).head_bytes(shape.head_dim);
}

void store_kv(Workers& workers, Tensor keys, Tensor values, const PagedKv& cache) {
  const KvShape shape = cache.shape;
  const AttentionKernels& kernels = kernels_for(workers.kernels(), shape);
  const std::int64_t head_bytes = kernels.head_bytes(shape.head_dim);
  // Consecutive tokens share words in a page, so a page's head has one writer.
  const std::vector<SequenceSpan> pieces = cut(cache.sequences, kPageTokens);
  if (pieces.empty()) return;
  const std::int64_t values_per_head =
      2L * shape.head_dim * std::ranges::max(pieces, {}, &SequenceSpan::tokens).tokens;
  const int count = static_cast<int>(pieces.size()) * shape.heads;
  workers.for_each_row("store KV", count, values_per_head, [&](int index, Workspace&) {
    const SequenceSpan& piece = pieces[index / shape.heads];
    const std::int64_t head = index % shape.heads;
    std::byte* page =
        cache.pages + piece.pages[piece.first_position / kPageTokens] * head_bytes * shape.heads;
    for (int token = 0; token < piece.tokens; ++token) {
      kernels.store(floats(keys, piece.first_row + token) + head * shape.head_dim,
                    floats(values, piece.first_row + token) + head * shape.head_dim, shape.head_dim,
                    (piece.first_position + token) % kPageTokens, page + head * head_bytes);
    }
  });
}

void attention(Workers& workers, const AttentionArgs& args) {
  PagedAttention(workers.kernels(), args).run(workers);
}

}  // namespace cleave::cpu
