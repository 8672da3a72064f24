#include <numeric>

#include "cuda/experts.hpp"
#include "cuda/twins.hpp"

namespace cleave {
namespace {

constexpr int kMaxPadded = cuda::ExpertRunner::kMaxPaddedRoutes;

/// The same experts on a GPU that uses graphs, and on one that does not.
class Graphs : public OnAGpu {
 protected:
  static constexpr int kHidden = 24;
  static constexpr int kWidth = 8;
  static constexpr int kExperts = 16;

  void load(WeightFormat format) {
    sides_.clear();
    for (const bool uses_graphs : {true, false}) {
      Side& side = sides_.emplace_back(gpu(uses_graphs));
      for (int index = 0; index < kExperts; ++index)
        side.experts.push_back(side.twin.expert(format, kHidden, kWidth));
    }
  }

  /// Holds a batch to the eager result, and returns whether it ran as a graph.
  bool is_replayed(int routes) {
    const std::int64_t before = sides_[0].replays();
    const Matrix expected = run(sides_[1], routes);
    EXPECT_TRUE(std::ranges::all_of(expected.values, [](float value) { return std::isfinite(value); }));
    EXPECT_TRUE(same_bits(run(sides_[0], routes), expected)) << routes << " routes";
    EXPECT_EQ(sides_[1].replays(), 0);
    return sides_[0].replays() > before;
  }

  void expect_eager_runs(int routes) {
    for (int run = 0; run < cuda::GraphCache::kEagerRuns; ++run) EXPECT_FALSE(is_replayed(routes)) << routes;
  }

 private:
  struct Side {
    explicit Side(Twin own) : twin(std::move(own)) {}
    std::int64_t replays() const { return static_cast<cuda::Gpu*>(twin.operator->())->graph_replays(); }

    Twin twin;
    std::vector<Expert> experts;
  };

  /// With new values in new memory each time, whose last row no padding may reach.
  static Matrix run(Side& side, int routes) {
    const Tensor in = side.twin.random(routes, kHidden, 1, DType::bfloat16);
    const Tensor out = side.twin.blank(routes + 1, kHidden);
    side.twin->finish();
    std::vector<int> rows(routes);
    std::iota(rows.rbegin(), rows.rend(), 0);
    std::vector<ExpertGroup> groups;
    for (int expert = 0; expert < kExperts; ++expert) {
      const int first = routes * expert / kExperts;
      const int count = routes * (expert + 1) / kExperts - first;
      groups.push_back(
          {&side.experts[expert], in, std::span(rows).subspan(first, count), out.slice_rows(first, count)});
    }
    side.twin->experts(groups);
    const Matrix result = side.twin.download(out);
    EXPECT_TRUE(same_bits(result.slice_rows(routes, 1), Matrix(1, kHidden, NAN)));
    return result.slice_rows(0, routes);
  }

  std::deque<Side> sides_;
};

TEST_F(Graphs, EqualEagerRunsForAllRoutesThatArePaddedAlike) {
  for (const WeightFormat format :
       {WeightFormat{WeightEncoding::mxfp4, false}, {WeightEncoding::float8, true}}) {
    load(format);
    for (int capacity = kMaxPadded; capacity > 2; capacity /= 2) {
      expect_eager_runs(capacity);
      for (const int routes : {capacity, capacity - 1})
        EXPECT_TRUE(is_replayed(routes)) << describe(format) << ", " << routes << " routes";
    }
  }
}

TEST_F(Graphs, StillEqualEagerRunsAfterALongPrefillHasMovedTheScratch) {
  load({WeightEncoding::int8, false});
  expect_eager_runs(6);
  EXPECT_TRUE(is_replayed(6));
  EXPECT_FALSE(is_replayed(cuda::ExpertRunner::kMaxBatchRoutes + 700));
  EXPECT_TRUE(is_replayed(6));
}

TEST_F(OnAGpu, AGraphThatIsInUseOutlastsAnyNumberOfOthers) {
  cuda::Queue queue(0);
  cuda::GraphCache graphs;
  const auto replay = [&](int name) {
    return graphs.replay(cuda::Batch(100, cuda::Clamp{{}, static_cast<float>(name)}), queue.stream(), [] {});
  };
  for (int run = 0; run < cuda::GraphCache::kEagerRuns; ++run) ASSERT_FALSE(replay(0) || replay(1));
  ASSERT_TRUE(replay(1));
  for (int name = 2; name < static_cast<int>(cuda::GraphCache::kMaxLaunches / 50); ++name)
    ASSERT_TRUE(!replay(name) && replay(0));
  EXPECT_FALSE(replay(1));
}

TEST_F(OnAGpu, ACaptureEndsWhateverIsThrownWithinIt) {
  cuda::Queue queue(0);
  cuda::GraphCache graphs;
  const cuda::Batch batch(3, cuda::Clamp{});
  for (int run = 0; run < cuda::GraphCache::kEagerRuns; ++run) graphs.replay(batch, queue.stream(), [] {});
  EXPECT_THROW(graphs.replay(batch, queue.stream(), [] { throw std::bad_alloc(); }), std::bad_alloc);
  EXPECT_NO_THROW(queue.wait());
}

}  // namespace
}  // namespace cleave
