#include <cmath>
#include <cstring>

#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

/// Divides each of the n lines of a square matrix by its sum. Rows have the step 1, and columns the step n.
void normalize_lines(float* matrix, std::int64_t n, std::int64_t step, float epsilon) {
  for (std::int64_t line = 0; line < n; ++line) {
    float* values = matrix + line * (n / step);
    float total = 0;
    for (std::int64_t i = 0; i < n; ++i) total += values[i * step];
    for (std::int64_t i = 0; i < n; ++i) values[i * step] /= total + epsilon;
  }
}

/// From logits to a matrix whose rows and columns all add up to about 1.
void sinkhorn(float* matrix, std::int64_t n, int iterations, float epsilon) {
  for (float* row = matrix; row < matrix + n * n; row += n) {
    std::transform(row, row + n, row,
                   [peak = *std::max_element(row, row + n)](float x) { return std::exp(x - peak); });
  }
  normalize_lines(matrix, n, 1, 0);
  for (float& value : std::span(matrix, n * n)) value += epsilon;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    if (iteration > 0) normalize_lines(matrix, n, 1, epsilon);
    normalize_lines(matrix, n, n, epsilon);
  }
}

/// Writes H_pre, H_post and H_res. `dots` is a token's projection, followed by the sum of its squares.
void find_coefficients(const HcPreArgs& args, const float* dots, float* out) {
  const int count = args.coefficients.cols;
  const std::int64_t n = args.streams.cols / args.out.cols;
  const float mean_square = dots[count] / static_cast<float>(args.streams.cols);
  const float inverse_rms = std::isfinite(mean_square) ? 1 / std::sqrt(mean_square + args.norm_epsilon) : NAN;
  for (int i = 0; i < count; ++i) {
    out[i] = dots[i] * inverse_rms * floats(args.scale_and_bias, 0)[i] + floats(args.scale_and_bias, 1)[i];
  }
  for (float& pre : std::span(out, n)) pre = sigmoid(pre) + args.epsilon;
  if (count == n) return;
  for (float& post : std::span(out + n, n)) post = 2 * sigmoid(post);
  sinkhorn(out + 2 * n, n, args.sinkhorn_iterations, args.epsilon);
}

std::vector<const std::byte*> streams_in(const std::byte* row, int n, int cols) {
  std::vector<const std::byte*> streams(n);
  for (int i = 0; i < n; ++i) streams[i] = row + i * row_bytes(DType::float32, cols);
  return streams;
}

}  // namespace

void hc_pre(Workers& workers, const HcPreArgs& args) {
  constexpr int kRows = LatentKernels::kProjectedRows;
  const int tokens = args.streams.rows;
  const int n = args.streams.cols / args.out.cols;
  const std::int64_t dots_per_row = args.coefficients.cols + 1;
  workers.for_each_row(ceil_div(tokens, kRows), args.streams.cols, [&](int group, Workspace& workspace) {
    const float* rows[kRows];
    for (int r = 0; r < kRows; ++r) rows[r] = floats(args.streams, std::min(group * kRows + r, tokens - 1));
    auto* dots = workspace.reserve<float>(kRows * dots_per_row);
    workers.kernels().latent->project(rows, args.streams.cols, floats(args.projection, 0),
                                      float_stride(args.projection), args.coefficients.cols, dots);
    for (int row = group * kRows; row < std::min((group + 1) * kRows, tokens); ++row) {
      float* coefficients = floats(args.coefficients, row);
      find_coefficients(args, dots + row % kRows * dots_per_row, coefficients);
      workers.conversions(DType::float32)
          .weighted_sum(streams_in(args.streams.row(row), n, args.out.cols).data(), coefficients, n,
                        args.out.cols, floats(args.out, row));
    }
  });
}

void hc_post(Workers& workers, Tensor update, Tensor coefficients, Tensor streams) {
  const int n = streams.cols / update.cols;
  workers.for_each_row(streams.rows, streams.cols, [&](int row, Workspace& workspace) {
    auto* weights = workspace.reserve<float>(streams.cols + n + 1) + streams.cols;
    auto* before = reinterpret_cast<std::byte*>(weights - streams.cols);
    std::memcpy(before, streams.row(row), row_bytes(DType::float32, streams.cols));
    std::vector<const std::byte*> terms = streams_in(before, n, update.cols);
    terms.push_back(update.row(row));
    const float* h_post = floats(coefficients, row) + n;
    const float* h_res = h_post + n;
    for (std::int64_t to = 0; to < n; ++to) {
      for (std::int64_t from = 0; from < n; ++from) weights[from] = h_res[from * n + to];
      weights[n] = h_post[to];
      workers.conversions(DType::float32)
          .weighted_sum(terms.data(), weights, n + 1, update.cols, floats(streams, row) + to * update.cols);
    }
  });
}

}  // namespace cleave::cpu
