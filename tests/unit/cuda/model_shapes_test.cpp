#include <numeric>

#include "cuda/twins.hpp"

// The fast paths, at widths like those of real models, against a CPU.
namespace cleave {
namespace {

constexpr double kFloat32Share = 2e-5;
constexpr double kBfloat16Share = 0x1p-7;

// The CPU multiplies exactly. So does the GPU here, as the rows are bfloat16 already.
TEST_F(OnAGpu, MatmulsThatShareAnInputMatchACpuAtEveryHeight) {
  constexpr int kInputs = 2304;
  for (const int rows : {1, 2, 4, 5, 8, 9, 33, 65, 129}) {
    const auto run = [&](Twin twin, bool exact) {
      const Tensor x = twin.random(rows, kInputs);
      const Tensor all = twin.blank(rows, 4 * 48);
      std::vector<std::unique_ptr<const Weight>> weights;
      std::vector<Projection> projections;
      for (int first = 0; const auto& [type, outputs] : {std::pair{WeightEncoding::float8, 80},
                                                         {WeightEncoding::bfloat16, 16},
                                                         {WeightEncoding::mxfp4, 64},
                                                         {WeightEncoding::int8, 32}}) {
        weights.push_back(twin.weight({type, exact}, outputs, kInputs));
        projections.push_back(
            {weights.back().get(), all.slice_cols(std::exchange(first, first + outputs), outputs)});
      }
      twin->linears(x, projections);
      return twin.download(all);
    };
    EXPECT_TRUE(is_near(run(gpu(), false), run(cpu(), true), kFloat32Share)) << rows << " rows";
  }
}

TEST_F(OnAGpu, Float8WithPowersOfTwoIsWidenedExactlyForManyRows) {
  const StoredMatrix codes = quantized(
      WeightEncoding::float8, 37, 384, [](int row, int index) { return random_bits(row, index) & 0xFE; },
      [](int row, int block) { return std::ldexp(1.0F, (row + block) % 5 - 12); });
  const auto run = [&](Twin twin, bool exact) {
    const Tensor out = twin.blank(200, 37);
    twin->linear(twin.random(out.rows, 384), *twin->pack(codes, {}, {WeightEncoding::float8, exact}), out);
    return twin.download(out);
  };
  EXPECT_TRUE(is_near(run(gpu(), false), run(cpu(), true), kFloat32Share));
}

TEST_F(OnAGpu, NoDamagedCodeOrScaleGivesAFiniteResult) {
  const auto multiply = [&](WeightEncoding type, int code, float scale, bool exact, int rows) {
    Twin twin = gpu();
    const StoredMatrix codes = quantized(
        type, 2, 256, [=](int row, int index) { return row == 1 && index == 100 ? code : 0x22; },
        [=](int row, int block) { return row == 1 && block == 1 ? scale : 1.0F; });
    const Tensor out = twin.blank(rows, 2);
    twin->linear(twin.upload(Matrix(rows, 256, 0x1p-20F)), *twin->pack(codes, {}, {type, exact}), out);
    const Matrix result = twin.download(out);
    EXPECT_TRUE(std::isfinite(result(0, 0)));
    return result(0, 1);
  };
  for (const auto& [exact, rows] : {std::pair{true, 1}, {false, 1}, {false, 200}}) {
    EXPECT_TRUE(std::isnan(multiply(WeightEncoding::float8, 0x7F, 1, exact, rows)));
    EXPECT_TRUE(std::isnan(multiply(WeightEncoding::float8, 0xFF, 1, exact, rows)));
    EXPECT_FALSE(std::isfinite(multiply(WeightEncoding::mxfp4, 0x22, NAN, exact, rows)));
    EXPECT_FLOAT_EQ(multiply(WeightEncoding::mxfp4, 0x22, 0x1p125F, exact, rows), 0x1p110F);  // 32 codes of 1
  }
}

TEST_F(OnAGpu, GroupsOfDifferentEncodingsMatchACpu) {
  const auto run = [](Twin twin, int rows) {
    std::vector<std::unique_ptr<const Weight>> weights(10);
    for (int group = 0; auto& weight : weights)
      weight =
          twin.weight({group++ % 2 == 0 ? WeightEncoding::float8 : WeightEncoding::float32, false}, 40, 192);
    const Tensor out = twin.blank(rows, 10 * 40);
    twin->linear_by_group(twin.random(rows, 10 * 256), weights, out);
    return twin.download(out);
  };
  for (const int rows : {1, 20})
    EXPECT_TRUE(is_near(run(gpu(), rows), run(cpu(), rows), kBfloat16Share)) << rows;
}

TEST_F(OnAGpu, QwensWideHeadsMatchACpuWithAndWithoutASelection) {
  constexpr int kHeadDim = 256;
  constexpr int kKeyCols = 2 * kHeadDim;
  const std::array pages = {2, 0, 1};
  const SequenceSpan all{0, 150, 0, pages};
  const SequenceSpan last{0, 3, 147, pages};
  const auto dense = [&](Twin twin) {
    const KvShape shape{2, kHeadDim, DType::bfloat16};
    const Buffer cache = twin->allocate(3 * twin->page_bytes(shape));
    twin->store_kv(twin.random(150, kKeyCols), twin.random(150, kKeyCols), {cache.get(), shape, {&all, 1}});
    const Tensor out = twin.blank(3, 16 * kHeadDim);
    twin->attention({twin.random(3, out.cols), {cache.get(), shape, {&last, 1}}, 0.06F, 0, out});
    return twin.download(out);
  };
  const auto sparse = [&](Twin twin) {
    const Tensor rows = twin.random(3 * kPageTokens, 2 * kKeyCols, 1, DType::bfloat16);
    const Tensor heads = twin.random(3, 12 * kHeadDim);
    const Tensor top_k = twin.upload(Matrix::of(3, 10, [](int row, int col) { return 3 * col + row; }));
    twin->latent_attention({.heads = heads,
                            .key_cols = kHeadDim,
                            .value_cols = kHeadDim,
                            .scale = 0.06F,
                            .sequences = {&last, 1},
                            .entries = CacheTensor{rows.slice_cols(kHeadDim, 3 * kHeadDim), kPageTokens},
                            .selection = Selection{top_k, 4},
                            .value_offset = kKeyCols});
    return twin.download(heads);
  };
  EXPECT_TRUE(is_near(dense(gpu()), dense(cpu()), kBfloat16Share));
  EXPECT_TRUE(is_near(sparse(gpu()), sparse(cpu()), kBfloat16Share));
}

TEST_F(OnAGpu, CompressedAttentionMatchesACpu) {
  constexpr int kHeads = 40;
  constexpr int kCols = 512;
  constexpr int kWindow = 24;
  constexpr int kPageRows = 32;
  std::vector<int> pages(70);
  std::iota(pages.rbegin(), pages.rend(), 0);
  // Many entries for one token; too few for the top-k; and a piece of a prompt.
  const std::array<SequenceSpan, 3> sequences = {
      {{0, 1, 8900, pages, 2}, {1, 1, 70, pages, 0}, {2, 3, 1202, pages, 1}}};
  for (const DType type : {DType::bfloat16, DType::float16}) {
    const auto run = [&](Twin twin) {
      // Whole numbers, so that both select the same entries, through many ties.
      const auto whole = [&](int rows, int cols, DType own) {
        return twin.upload(
            Matrix::of(rows, cols,
                       [](int row, int col) { return static_cast<int>(random_bits(row, col) % 3) - 1; }),
            own);
      };
      const int entries = kPageRows * static_cast<int>(pages.size());
      const Tensor heads = twin.random(5, kHeads * kCols);
      const Tensor top_k = twin.blank(5, 100);
      twin->select_top_k({{whole(entries, 128, type), kPageRows, 4},
                          whole(5, 60 * 128, DType::float32),
                          whole(5, 60, DType::float32),
                          sequences,
                          top_k,
                          heads});
      twin->latent_attention({
          .heads = heads,
          .key_cols = kCols,
          .value_cols = kCols,
          .scale = 0.1F,
          .sequences = sequences,
          .window =
              RecentRows{{twin.random(3 * kWindow, kCols, 1, type), kWindow}, twin.random(5, kCols, 1, type)},
          .entries = CacheTensor{twin.random(entries, kCols, 1, type), kPageRows, 4},
          .selection = Selection{top_k},
          .sinks = twin.random(1, kHeads),
      });
      return twin.download(heads);
    };
    EXPECT_TRUE(is_near(run(gpu()), run(cpu()), kBfloat16Share)) << name_of(type);
  }
}

TEST_F(OnAGpu, GroupedQueryAttentionMatchesACpu) {
  for (const int head_dim : {128, 256, 384}) {
    const auto run = [&](Twin twin) {
      constexpr int kTokens = 300;
      const KvShape shape{2, head_dim, DType::bfloat16};
      std::vector<int> pages(ceil_div(kTokens, kPageTokens));
      std::iota(pages.rbegin(), pages.rend(), 0);
      const Buffer cache = twin->allocate(std::ssize(pages) * twin->page_bytes(shape));
      const Tensor keys = twin.random(kTokens, 2 * head_dim);
      const std::array all = {SequenceSpan{0, kTokens, 0, pages}};
      twin->store_kv(keys, twin.random(kTokens, keys.cols), {cache.get(), shape, all});
      const std::array last = {SequenceSpan{0, 9, kTokens - 9, pages}};
      const Tensor out = twin.blank(9, 16 * head_dim);
      twin->attention({twin.random(out.rows, out.cols), {cache.get(), shape, last}, 0.1F, 0, out});
      return twin.download(out);
    };
    EXPECT_TRUE(is_near(run(gpu()), run(cpu()), kBfloat16Share)) << head_dim;
  }
}

TEST_F(OnAGpu, HyperConnectionsMatchACpu) {
  for (const auto& [n, cols, tokens] : {std::tuple{4, 4096, 2}, {2, 7168, 1}, {8, 64, 17}, {3, 130, 2}}) {
    const auto run = [&](Twin twin) {
      const Tensor streams = twin.random(tokens, n * cols);
      const Tensor coefficients = twin.blank(tokens, n * (n + 2));
      const Tensor out = twin.blank(tokens, cols);
      const Tensor projection =
          twin.random(coefficients.cols, streams.cols, 1 / std::sqrt(static_cast<float>(cols)));
      twin->hc_pre({streams, projection, twin.random(2, coefficients.cols), 1e-6F, 1e-6F, 20, coefficients,
                    out, twin.random(1, cols)});
      twin->hc_post(twin.random(tokens, cols), coefficients, streams);
      return std::array{twin.download(out), twin.download(coefficients), twin.download(streams)};
    };
    const auto actual = run(gpu());
    const auto expected = run(cpu());
    for (int index = 0; index < 3; ++index)
      EXPECT_TRUE(is_near(actual[index], expected[index], kFloat32Share))
          << n << " streams, result " << index;
  }
}

TEST_F(OnAGpu, CompressingInOneKernelMatchesACpu) {
  const std::array pages = {2, 0, 1};
  const std::array<std::array<SequenceSpan, 2>, 3> steps = {
      {{{{0, 14, 0, std::span(pages).first(2), 1}, {14, 3, 0, std::span(pages).last(1), 0}}},
       {{{0, 1, 14, std::span(pages).first(2), 1}, {1, 1, 3, std::span(pages).last(1), 0}}},
       {{{0, 1, 15, std::span(pages).first(2), 1}, {1, 4, 4, std::span(pages).last(1), 0}}}}};
  for (const int cols : {512, 130, 7, 516}) {
    const auto run = [&](Twin twin) {
      const CacheTensor entries{twin.blank(6, cols), 2, 4};
      const CacheTensor open{twin.blank(4 * GatedPoolArgs::kStateRows, cols), 2 * GatedPoolArgs::kStateRows};
      const Tensor bias = twin.random(4, 2 * cols);
      for (const auto& [sequences, closing] : {std::pair{steps[0], 3}, {steps[1], 1}, {steps[2], 2}}) {
        const Matrix angles = twin.download(twin.random(closing, 6));
        const GatedPoolArgs pool{twin.random(17, 2 * cols), twin.random(17, 2 * cols), bias, sequences, open,
                                 twin.blank(closing, cols)};
        twin->compress({pool, twin.random(1, cols), 1e-6F, angles.values, twin.blank(closing, 6), entries});
      }
      return twin.download(entries.rows);
    };
    EXPECT_TRUE(is_near(run(gpu()), run(cpu()), kFloat32Share)) << cols;
  }
}

TEST_F(OnAGpu, ListsOfAnySizeReachTheirKernels) {
  Twin twin = gpu();
  const Tensor x = twin.random(3, 1);
  const Matrix values = twin.download(x);
  std::vector<int> rows(70'000);  // whose moves have more than 2 MiB
  for (int row = 0; row < std::ssize(rows); ++row) rows[row] = row % 3;
  const Tensor out = twin.blank(static_cast<int>(rows.size()), 1);
  twin->gather(x, rows, out);
  EXPECT_TRUE(same_bits(twin.download(out),
                        Matrix::of(out.rows, 1, [&](int row, int) { return values(row % 3, 0); })));
}

TEST_F(OnAGpu, NormAndRopeInOneKernelMatchACpu) {
  for (const auto& [heads, cols, rotary] : {std::tuple{3, 512, 64}, {1, 1282, 6}, {2, 7, 4}, {1, 8, 8}}) {
    const auto run = [&](Twin twin) {
      const Tensor x = twin.random(3, heads * cols);
      const Tensor copy = twin.blank(x.rows, x.cols, DType::bfloat16);
      twin->norm_rope({x, twin.random(1, cols), 1e-6F, twin.random(x.rows, rotary), copy});
      EXPECT_TRUE(same_bits(twin.download(copy), rounded(twin.download(x), DType::bfloat16)));
      return twin.download(x);
    };
    EXPECT_TRUE(is_near(run(gpu()), run(cpu()), kFloat32Share)) << cols;
  }
}

}  // namespace
}  // namespace cleave
