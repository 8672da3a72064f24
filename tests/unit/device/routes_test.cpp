#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>

#include "cpu/kernel_table.hpp"
#include "device/device_fixture.hpp"

namespace cleave {
namespace {

constexpr std::array kHolderOfExpert = {2, 0, 0, 3, 2, 0, 3, 3, 0};  // holder 1 has nothing
constexpr int kHolders = 4;
constexpr int kExperts = kHolderOfExpert.size();

/// A batch's routes, counted as a Device wants them and listed the plain way.
struct CountedRoutes {
  CountedRoutes(std::vector<int> chosen, int routes_per_token, int ranges)
      : experts(std::move(chosen)), per_token(routes_per_token) {
    table.count(experts, per_token, kHolderOfExpert, kHolders, ranges);
  }

  /// Indices into `experts`, by expert and then by token.
  std::vector<int> of(int holder) const {
    std::vector<int> routes;
    for (int expert = 0; expert < kExperts; ++expert) {
      for (int route = 0; route < std::ssize(experts); ++route) {
        if (experts[route] == expert && kHolderOfExpert[expert] == holder) routes.push_back(route);
      }
    }
    return routes;
  }

  std::vector<int> tokens_of(int holder) const {
    std::vector<int> tokens;
    for (int route = 0; route < std::ssize(experts); ++route) {
      if (kHolderOfExpert[experts[route]] == holder) tokens.push_back(route / per_token);
    }
    tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
    return tokens;
  }

  std::vector<int> experts;
  int per_token;
  RouteTable table;
};

struct Batch {
  int tokens, per_token, ranges, width;
};
constexpr std::array<Batch, 8> kBatches = {{{0, 2, 1, 8},
                                            {1, 9, 1, 200},
                                            {2, 1, 5, 129},
                                            {7, 3, 3, 65},
                                            {63, 2, 2, 64},
                                            {64, 8, 1, 63},
                                            {65, 4, 7, 7},
                                            {200, 3, 3, 1}}};

/// `shuffled_experts()` is asked once for each token.
template <typename Shuffle>
CountedRoutes routes_for(const Batch& batch, const Shuffle& shuffled_experts) {
  std::vector<int> experts;
  for (int token = 0; token < batch.tokens; ++token) {
    std::copy_n(shuffled_experts().begin(), batch.per_token, std::back_inserter(experts));
  }
  return {std::move(experts), batch.per_token, batch.ranges};
}

Matrix gather_rows(const Matrix& x, const std::vector<int>& rows) {
  return Matrix::of(std::ssize(rows), x.cols, [&](int row, int col) { return x(rows[row], col); });
}

/// Sends every row of `x` to one holder, whose int8 rows are laid over `memory`.
Tensor dispatch_as_int8(Device& device, Tensor x, Tensor memory, bool hadamard) {
  const CountedRoutes routes(std::vector(x.rows, 1), 1, 2);
  const Tensor rows = Tensor::contiguous(memory.data, DType::int8, x.rows, x.cols);
  std::vector<int> row_of_route(x.rows);
  const std::array<DispatchTarget, kHolders> targets = {{{rows, row_of_route}}};
  device.dispatch({x, routes.table, targets, hadamard});
  return rows;
}

TEST_P(DeviceOps, DispatchWritesATokenOnceForEachOfItsHolders) {
  use_threads(3);
  for (const Batch& batch : kBatches) {
    const CountedRoutes routes = routes_for(batch, [&] { return shuffled(kExperts); });
    const Matrix x = random(batch.tokens, batch.width);
    std::array<std::vector<int>, kHolders> row_of_route;
    std::array<DispatchTarget, kHolders> targets;
    for (int holder = 0; holder < kHolders; ++holder) {
      const RouteTable::Share share = routes.table.share(holder);
      row_of_route[holder].resize(share.routes, -1);
      targets[holder] = {blank(share.rows, x.cols, kFloatingTypes[(holder + 1) / 2]), row_of_route[holder]};
    }
    device().dispatch({upload(x), routes.table, targets});

    for (int holder = 0; holder < kHolders; ++holder) {
      const std::vector<int> tokens = routes.tokens_of(holder);
      const Tensor rows = targets[holder].rows;
      ASSERT_TRUE(same_bits(download(rows), rounded(gather_rows(x, tokens), rows.dtype))) << batch.tokens;
      std::vector<int> expected = routes.of(holder);
      for (int& route : expected) route = std::ranges::find(tokens, route / batch.per_token) - tokens.begin();
      ASSERT_TRUE(row_of_route[holder] == expected) << batch.tokens << " tokens, holder " << holder;
    }
  }
}

TEST_P(DeviceOps, DispatchRoundsToInt8WithAScaleForEachRow) {
  for (const int width : kSizes) {
    Matrix x = random(3, width);
    std::ranges::fill(x.row(1), 0);
    std::vector<std::byte> bytes =
        bytes_of(dispatch_as_int8(device(), upload(x), blank(1, x.rows * (width + 1)), false));
    const Tensor rows = Tensor::contiguous(bytes.data(), DType::int8, x.rows, width);
    const Matrix decoded = Matrix::of(x.rows, width, [&](int row, int col) {
      float scale = 0;
      std::memcpy(&scale, rows.row(row) + scale_offset(width), sizeof scale);
      return scale * std::to_integer<std::int8_t>(rows.row(row)[col]);
    });
    ASSERT_TRUE(is_within(decoded, Reference::of(x.rows, width,
                                                 [&](int row, int col) {
                                                   return Bounded{x(row, col),
                                                                  rounding_error(DType::int8, x(row, col),
                                                                                 largest_magnitude(x, row))};
                                                 })))
        << width;
  }
}

TEST_P(DeviceOps, Int8RowsCarryAnOverflowToTheExperts) {
  constexpr int kWidth = 200;
  for (const WeightFormat format : {WeightFormat{},
                                    {WeightEncoding::int8, false},
                                    {WeightEncoding::int8, false, true},
                                    {WeightEncoding::mxfp4, false}}) {
    Matrix x = random(3, kWidth);
    x(0, 5) = NAN;
    x(2, kWidth - 1) = -INFINITY;
    const Expert expert{pack(random(64, kWidth), format), pack(random(64, kWidth), format),
                        pack(random(kWidth, 64), format)};
    const Tensor rows =
        dispatch_as_int8(device(), upload(x), blank(1, x.rows * (kWidth + 1)), format.hadamard);
    const Tensor out = blank(x.rows, kWidth);
    run_expert({&expert, rows, std::array{0, 1, 2}, out});
    const Matrix result = download(out);
    for (int row = 0; row < x.rows; ++row)
      EXPECT_EQ(std::isfinite(result(row, 0)), row == 1) << name_of(format.encoding) << ", row " << row;
  }
}

TEST_P(DeviceOps, ExpertsReadInt8RowsAsTheRowsTheyStandFor) {
  for (const WeightFormat format : {WeightFormat{},
                                    {WeightEncoding::bfloat16, false},
                                    {WeightEncoding::int8, false},
                                    {WeightEncoding::int8, true, true},
                                    {WeightEncoding::int8, false, true}}) {
    for (const int width : {7, 64, 2 * cpu::kBlockInputs + 37}) {
      Matrix x = random(3, width);
      std::ranges::fill(x.row(1), 0);
      const Expert expert{pack(random(64, width), format), pack(random(64, width), format),
                          pack(random(width, 64), format)};
      const auto run = [&](Tensor rows) {
        const Tensor out = blank(x.rows, width);
        run_expert({&expert, rows, std::array{0, 1, 2}, out});
        return download(out);
      };
      const Matrix unrounded = run(upload(x));
      // Rounding moves a result by about 1 % of its row's largest; a wrong scale or rotation, by all of it.
      const Reference expected = Reference::of(x.rows, width, [&](int row, int col) {
        return Bounded{unrounded(row, col), 0.06 * largest_magnitude(unrounded, row)};
      });
      ASSERT_TRUE(is_within(
          run(dispatch_as_int8(device(), upload(x), blank(1, x.rows * (width + 1)), format.hadamard)),
          expected))
          << name_of(format.encoding) << " " << width;
    }
  }
}

TEST_P(DeviceOps, CombineGivesTheBitsOfAPlainSumInRouteOrder) {
  use_threads(3);
  for (const DType type : kFloatingTypes) {
    for (const Batch& batch : kBatches) {
      const CountedRoutes routes = routes_for(batch, [&] { return shuffled(kExperts); });
      const Matrix weights = random(batch.tokens, batch.per_token);
      const Matrix replies = rounded(random(batch.tokens * batch.per_token, batch.width), type);
      std::array<Tensor, kHolders> results;
      for (int holder = 0; holder < kHolders; ++holder)
        results[holder] = upload(gather_rows(replies, routes.of(holder)), type);
      const Tensor out = blank(batch.tokens, batch.width);
      device().combine({routes.table, results, weights.values, out});

      const Matrix expected = Matrix::of(out.rows, out.cols, [&](int token, int col) {
        float sum = 0;
        for (int k = 0; k < batch.per_token; ++k)
          sum += weights(token, k) * replies(token * batch.per_token + k, col);
        return sum;
      });
      ASSERT_TRUE(same_bits(download(out), expected)) << name_of(type) << ", " << batch.tokens << " tokens";
    }
  }
}

}  // namespace
}  // namespace cleave
