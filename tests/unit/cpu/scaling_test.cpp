// How one step's work is cut for 64 threads. The tests count tasks, and read their planned shares. The shapes
// are the published models', but for those widths that no cut depends on.

#include <gtest/gtest.h>

#include "cpu/cpu_device.hpp"
#include "cpu/job_profiler.hpp"
#include "tensor/scratch.hpp"

namespace cleave {
namespace {

class OnManyThreads : public testing::Test {
 protected:
  static constexpr int kThreads = 64;
  static constexpr int kNarrow = 16;

  Device& device() { return *device_; }

  Tensor zeros(int rows, int cols, DType dtype = DType::float32) {
    return Tensor::contiguous(buffers_.emplace_back(device_->allocate(rows * row_bytes(dtype, cols))).get(),
                              dtype, rows, cols);
  }

  std::unique_ptr<const Weight> weight(int outputs, int inputs, WeightFormat format = {}) {
    const auto read = [](std::int64_t, std::span<float> out) { std::ranges::fill(out, 0.0F); };
    return device_->pack({outputs, inputs, WeightEncoding::float32, read}, {}, format);
  }

  /// One sequence, all of whose pages are page 0.
  std::span<const SequenceSpan> sequence(int first_position, int tokens) {
    span_ = {0, tokens, first_position, pages_};
    return {&span_, 1};
  }

  /// Since the last call, the job must have run once.
  void expect_job(const std::string& name, int min_tasks, double max_share) {
    for (JobTime& job : device_->take_job_times()) jobs_.push_back(std::move(job));
    ASSERT_EQ(std::ranges::count(jobs_, name, &JobTime::name), 1) << name;
    const auto job = std::ranges::find(jobs_, name, &JobTime::name);
    EXPECT_EQ(job->runs, 1) << name;
    EXPECT_GE(job->tasks, min_tasks) << name;
    EXPECT_LE(job->largest_share, max_share) << name;
    jobs_.erase(job);
  }

 private:
  std::unique_ptr<Device> device_ =
      cpu::make_device(cpu::choose_instruction_set(), {{{0, 2}}, nullptr, kThreads});
  std::vector<Buffer> buffers_;
  std::vector<int> pages_ = std::vector<int>(1024);
  SequenceSpan span_;
  std::vector<JobTime> jobs_;
};

TEST_F(OnManyThreads, Qwen3sAttentionIsSplitAlongTheKeys) {
  const KvShape shape{4, kNarrow, DType::bfloat16};
  const Buffer page = device().allocate(device().page_bytes(shape));
  const auto attend = [&](int first_position, int tokens) {
    const Tensor heads = zeros(tokens, 32 * kNarrow);
    device().attention(
        {heads, {page.get(), shape, sequence(first_position, tokens)}, 1, 0, zeros(tokens, heads.cols)});
  };
  attend(16384, 1);
  expect_job("attention", 128, 1.0 / 128);
  attend(0, 512);
  expect_job("attention", 128, 1.0 / 128);
}

TEST_F(OnManyThreads, V4sAttentionIsSplitAlongKeysAndHeadsAndItsIndexerAlongEntries) {
  const CacheTensor entries{zeros(32, kNarrow), 32, 4};
  LatentAttentionArgs args{zeros(1, 64 * kNarrow),
                           kNarrow,
                           kNarrow,
                           1,
                           sequence(4096, 1),
                           RecentRows{{zeros(128, kNarrow), 128}, zeros(1, kNarrow)},
                           entries,
                           Selection{zeros(1, 512)}};
  const IndexerTopK indexer{entries,        zeros(1, 64 * kNarrow), zeros(1, 64),
                            args.sequences, zeros(1, 512),          args.heads};
  device().select_top_k(indexer);
  device().latent_attention(args);
  expect_job("indexer", 16, 1.0 / 16);
  expect_job("attention", 40, 1.0 / 40);
  sequence(65536, 1);
  device().select_top_k(indexer);
  expect_job("indexer", 256, 1.0 / 256);
}

TEST_F(OnManyThreads, DenseMlaIsSplitAlongTheKeys) {
  device().latent_attention({zeros(1, 128 * kNarrow),
                             kNarrow,
                             kNarrow,
                             1,
                             sequence(16383, 1),
                             {},
                             CacheTensor{zeros(64, kNarrow), 64}});
  expect_job("attention", 64, 1.0 / 64);
}

TEST_F(OnManyThreads, TheDeltaRuleIsSplitAlongHeadsAndColumns) {
  const Tensor keys = zeros(1, 16 * 128);
  const Tensor values = zeros(1, 32 * 128);
  device().delta_rule({keys,
                       keys,
                       values,
                       zeros(1, 32),
                       {zeros(1, 32), zeros(2, 32)},
                       sequence(5, 1),
                       {zeros(32, 128 * 128), 32},
                       values});
  expect_job("delta rule", 64, 1.0 / 64);
}

TEST_F(OnManyThreads, OneTokensHyperConnectionsAreSplitAlongTheColumns) {
  const Tensor streams = zeros(1, 4 * 4096);
  const Tensor coefficients = zeros(1, 24);
  device().hc_pre({streams, zeros(24, streams.cols), zeros(2, 24), 1, 1, 1, coefficients, zeros(1, 4096)});
  expect_job("hc_pre", 32, 1.0 / 32);
  device().hc_post(zeros(1, 4096), coefficients, streams);
  expect_job("hc_post", 8, 1.0 / 8);
}

TEST_F(OnManyThreads, ProjectionsOfOneInputAreOneJob) {
  std::vector<std::unique_ptr<const Weight>> weights;
  std::vector<Projection> projections;
  for (const int outputs : {1024, 512, 1024, 1024, 256, 256, 64}) {
    weights.push_back(
        weight(outputs, 128, {weights.size() < 2 ? WeightEncoding::int8 : WeightEncoding::bfloat16}));
    projections.push_back({weights.back().get(), zeros(1, outputs)});
  }
  device().linears(zeros(1, 128), projections);
  expect_job("matmul", 64, 1.0 / 50);
}

TEST_F(OnManyThreads, ExpertsOfAnyFormatsAreTwoJobs) {
  std::vector<Expert> experts(7);
  std::vector<ExpertGroup> groups;
  const std::array row = {0};
  for (Expert& expert : experts) {
    const WeightFormat format{groups.size() < 6 ? WeightEncoding::mxfp4 : WeightEncoding::int8, false};
    expert = {weight(2048, 128, format), weight(2048, 128, format), weight(640, 2048, format)};
    groups.push_back({&expert, zeros(1, 128), row, zeros(1, 640)});
  }
  device().experts(groups);
  expect_job("experts' gate and up", 448, 1.0 / 256);
  expect_job("experts' down", 70, 1.0 / 40);
}

TEST_F(OnManyThreads, OneTokensRouterIsSplitAlongItsInputs) {
  const auto gate = weight(256, 4096, {.part_inputs = 512});
  device().linear(zeros(1, 4096), *gate, zeros(1, 256));
  expect_job("matmul", 32, 1.0 / 32);
}

TEST_F(OnManyThreads, APromptsRouterIsSpreadOverItsTokens) {
  const Tensor logits = zeros(2048, 64);
  device().linear(zeros(logits.rows, kNarrow), *weight(logits.cols, kNarrow), logits);
  expect_job("matmul", 64, 1.0 / 64);
  device().choose_experts({{.experts = logits.cols, .top_k = 6}, logits});
  expect_job("routing", 128, 1.0 / 128);
}

TEST_F(OnManyThreads, SmallWeightsAreReadTogether) {
  std::vector<std::unique_ptr<const Weight>> weights(32);
  device().pack_together([&] { std::ranges::generate(weights, [&] { return weight(768, kNarrow); }); });
  expect_job("read weights", 32 * 12, 1.0 / (32 * 12));
}

TEST(LongestLane, DealsTasksInOrderToTheFirstFreeThread) {
  EXPECT_EQ(cpu::longest_lane(std::array{3.0, 1.0, 1.0, 2.0}, 2), 4);
  EXPECT_EQ(cpu::longest_lane(std::array{1.0, 1.0, 2.0, 3.0}, 3), 4);
  EXPECT_EQ(cpu::longest_lane(std::array{3.0, 1.0}, 64), 3);
  EXPECT_EQ(cpu::longest_lane(std::array{3.0, 1.0}, 1), 4);
}

}  // namespace
}  // namespace cleave
