#include <functional>
#include <vector>

#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

// Enough query rows to repay reading a page, and few enough for their sums to stay in the nearest caches.
constexpr int kTaskRows = 96;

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

}  // namespace

// A page holds its KV heads one after another.
std::int64_t page_bytes(const KernelTable& kernels, KvShape shape) {
  return shape.heads * kernels_for(kernels, shape).head_bytes(shape.head_dim);
}

void store_kv(Workers& workers, Tensor keys, Tensor values, const PagedKv& cache) {
  const KvShape shape = cache.shape;
  const AttentionKernels& kernels = kernels_for(workers.kernels(), shape);
  const std::int64_t head_bytes = kernels.head_bytes(shape.head_dim);
  // Consecutive tokens share words in a page, so a page has one writer.
  const std::vector<SequenceSpan> pieces = cut(cache.sequences, kPageTokens);
  workers.run(std::ssize(pieces), [&](int index, Workspace&) {
    const SequenceSpan& piece = pieces[index];
    std::byte* page =
        cache.pages + piece.pages[piece.first_position / kPageTokens] * head_bytes * shape.heads;
    for (std::int64_t head = 0; head < shape.heads; ++head) {
      for (int token = 0; token < piece.tokens; ++token) {
        kernels.store(floats(keys, piece.first_row + token) + head * shape.head_dim,
                      floats(values, piece.first_row + token) + head * shape.head_dim, shape.head_dim,
                      (piece.first_position + token) % kPageTokens, page + head * head_bytes);
      }
    }
  });
}

void attention(Workers& workers, const AttentionArgs& args) {
  const KvShape shape = args.cache.shape;
  const AttentionKernels& kernels = kernels_for(workers.kernels(), shape);
  const std::int64_t head_bytes = kernels.head_bytes(shape.head_dim);
  const int group_cols = args.queries.cols / shape.heads;
  const int group_heads = group_cols / shape.head_dim;

  std::vector<SequenceSpan> pieces = cut(args.cache.sequences, ceil_div(kTaskRows, group_heads));
  std::ranges::sort(pieces, std::greater{}, &SequenceSpan::first_position);  // the longest tasks first
  // Head after head, so that the threads work on the same keys at about the same time.
  workers.run(std::ssize(pieces) * shape.heads, [&](int index, Workspace& workspace) {
    const SequenceSpan& piece = pieces[index % pieces.size()];
    const std::int64_t head = index / std::ssize(pieces);
    kernels.attend({
        .queries = floats(args.queries, piece.first_row) + head * group_cols,
        .query_stride = float_stride(args.queries),
        .out = floats(args.out, piece.first_row) + head * group_cols,
        .out_stride = float_stride(args.out),
        .tokens = piece.tokens,
        .heads = group_heads,
        .head_dim = shape.head_dim,
        .first_position = piece.first_position,
        .window = args.window,
        .scale = args.scale,
        .cache = args.cache.pages + head * head_bytes,
        .page_bytes = head_bytes * shape.heads,
        .pages = piece.pages.data(),
        .scratch = workspace.reserve(kernels.scratch_bytes(piece.tokens, group_heads, shape.head_dim)),
    });
  });
}

}  // namespace cleave::cpu
