#include <cmath>

#include "base/elementary.hpp"
#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

// The columns that a task takes at least. The projection is summed in parts of this width, in their order.
constexpr int kPartCols = 512;

float sigmoid(float x) { return static_cast<float>(math::sigmoid(x)); }

/// Divides each of the n lines of a square matrix by its sum. Rows have the step 1, and columns the step n.
void normalize_lines(float* matrix, std::int64_t n, std::int64_t step, float epsilon) {
  const std::int64_t line_step = step == 1 ? n : 1;
  for (std::int64_t line = 0; line < n; ++line) {
    float* values = matrix + line * line_step;
    float total = 0;
    for (std::int64_t i = 0; i < n; ++i) total += values[i * step];
    for (std::int64_t i = 0; i < n; ++i) values[i * step] /= total + epsilon;
  }
}

/// From logits to a matrix whose rows and columns all add up to about 1.
void sinkhorn(float* matrix, std::int64_t n, int iterations, float epsilon) {
  for (float* row = matrix; row < matrix + n * n; row += n) {
    std::transform(row, row + n, row, [peak = *std::max_element(row, row + n)](float x) {
      return static_cast<float>(math::exp(x - peak));
    });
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
  std::vector<const std::byte*> streams;
  streams.reserve(n + 1);  // hc_post adds its update
  for (int i = 0; i < n; ++i) streams.push_back(row + i * row_bytes(DType::float32, cols));
  return streams;
}

}  // namespace

void hc_pre(Workers& workers, const HcPreArgs& args) {
  constexpr int kRows = LatentKernels::kProjectedRows;
  const int tokens = args.streams.rows;
  const int n = args.streams.cols / args.out.cols;
  const int groups = ceil_div(tokens, kRows);
  const int parts = ceil_div(args.streams.cols, kPartCols);
  const std::int64_t dots_per_row = args.coefficients.cols + 1;
  const std::int64_t dots_per_part = kRows * dots_per_row;
  auto* const dots = workers.shared_workspace().reserve<float>(dots_per_part * parts * groups);
  const auto dots_of = [&](std::int64_t group, int part) {
    return dots + (group * parts + part) * dots_per_part;
  };
  const ReductionPlan plan = workers.plan_reductions(std::vector(groups, Reduction{0, parts, 1}));

  const auto project = [&](int index, Workspace&) {
    const Piece& piece = plan.pieces[index];
    for (int part = piece.first_unit; part < piece.end_unit; ++part) {
      const int col = part * kPartCols;
      const float* rows[kRows];
      for (int r = 0; r < kRows; ++r)
        rows[r] = floats(args.streams, std::min(piece.item * kRows + r, tokens - 1)) + col;
      workers.kernels().latent->project(rows, std::min(kPartCols, args.streams.cols - col),
                                        floats(args.projection, 0) + col, float_stride(args.projection),
                                        args.coefficients.cols, dots_of(piece.item, part));
    }
  };
  const auto sum_streams = [&](int index) {
    const Piece& piece = plan.pieces[index];
    float* const sums = dots_of(piece.item, 0);
    for (int part = 1; part < parts; ++part) {
      workers.conversions(DType::float32)
          .add_scaled(reinterpret_cast<std::byte*>(dots_of(piece.item, part)),
                      static_cast<int>(dots_per_part), 1, sums);
    }
    for (int row = piece.item * kRows; row < std::min((piece.item + 1) * kRows, tokens); ++row) {
      float* coefficients = floats(args.coefficients, row);
      float* out = floats(args.out, row);
      find_coefficients(args, sums + row % kRows * dots_per_row, coefficients);
      workers.conversions(DType::float32)
          .weighted_sum(streams_in(args.streams.row(row), n, args.out.cols).data(), coefficients, n,
                        args.out.cols, out);
      if (args.norm_weight)
        workers.kernels().rms_norm(out, floats(*args.norm_weight, 0), args.out.cols, args.norm_epsilon, out);
    }
  };
  workers.map_reduce("hc_pre", plan, project, [](int, int) {}, sum_streams);
}

void hc_post(Workers& workers, Tensor update, Tensor coefficients, Tensor streams) {
  const std::int64_t n = streams.cols / update.cols;
  const int parts = ceil_div(update.cols, kPartCols);
  workers.for_each_row(
      "hc_post", streams.rows * parts, n * (n + 1) * kPartCols, [&](int index, Workspace& workspace) {
        const int row = index / parts;
        const int first = index % parts * kPartCols;
        const int cols = std::min(kPartCols, update.cols - first);
        const auto stream = [&](std::int64_t which) {
          return floats(streams, row) + which * update.cols + first;
        };
        auto* before = workspace.reserve<float>(n * cols + n + 1);
        float* weights = before + n * cols;
        for (std::int64_t from = 0; from < n; ++from) std::copy_n(stream(from), cols, before + from * cols);
        std::vector<const std::byte*> terms =
            streams_in(reinterpret_cast<std::byte*>(before), static_cast<int>(n), cols);
        terms.push_back(update.slice_cols(first, cols).row(row));
        const float* h_post = floats(coefficients, row) + n;
        const float* h_res = h_post + n;
        for (std::int64_t to = 0; to < n; ++to) {
          for (std::int64_t from = 0; from < n; ++from) weights[from] = h_res[from * n + to];
          weights[n] = h_post[to];
          workers.conversions(DType::float32)
              .weighted_sum(terms.data(), weights, static_cast<int>(n) + 1, cols, stream(to));
        }
      });
}

}  // namespace cleave::cpu
