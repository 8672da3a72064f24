#include <map>
#include <mutex>

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "cpu/cpu_device.hpp"
#include "cpu/matmul_plan.hpp"
#include "cpu/weight_packer.hpp"

namespace cleave::cpu {
namespace {

class RecordingBinder final : public NumaBinder {
 public:
  void bind_thread(int node) override {
    const std::lock_guard lock(mutex_);
    ++threads_by_node[node];
  }
  void bind_memory(std::span<std::byte> memory, std::span<const NumaNode> nodes) override {
    nodes_by_address_[memory.data()].assign(nodes.begin(), nodes.end());
  }
  const std::vector<NumaNode>& nodes_of(std::byte* address) const {
    return std::prev(nodes_by_address_.upper_bound(address))->second;
  }

  std::map<int, int> threads_by_node;

 private:
  std::mutex mutex_;
  std::map<std::byte*, std::vector<NumaNode>> nodes_by_address_;
};

std::vector<NumaNode> even_nodes(int count) {
  std::vector<NumaNode> nodes(count);
  for (int index = 0; NumaNode & node : nodes) node = {index++, 1};
  return nodes;
}

StoredMatrix noise(int rows, int cols) {
  return {rows, cols, WeightEncoding::float32, [rows](std::int64_t first, std::span<float> out) {
            for (float& value : out)
              value = static_cast<float>(random_bits(rows, first++) % 255) / 512 - 0.25F;
          }};
}

TEST(NumaSlices, BindEachThreadAndInterleaveWhatAllRead) {
  const auto binder = std::make_shared<RecordingBinder>();
  const std::vector<NumaNode> nodes = {{2, 3}, {5, 1}};
  const Buffer cache = make_device(choose_instruction_set(), {nodes, binder})->allocate(100);
  EXPECT_EQ(binder->nodes_of(cache.get()), nodes);
  EXPECT_EQ(binder->threads_by_node, (std::map<int, int>{{2, 3}, {5, 1}}));
}

TEST(NumaSlices, GiveEachNodeItsThreadsShareOfTheExpertsAndTheTasksThatReadIt) {
  for (const std::vector<NumaNode>& nodes : {even_nodes(2), even_nodes(8), {{1, 6}, {3, 2}, {4, 1}}}) {
    const auto binder = std::make_shared<RecordingBinder>();
    Workers workers(*choose_instruction_set().kernels, {nodes, binder});
    WeightPacker packer(workers);
    constexpr int kExperts = 128;
    constexpr int kWidth = 768;
    std::vector<std::unique_ptr<const Weight>> weights;
    std::vector<MatmulRows> gates;
    for (int expert = 0; expert < kExperts; ++expert) {
      weights.push_back(packer.pack(noise(kWidth, 1), {}, {}));
      gates.push_back({&packed(*weights.back()), expert, 1});
      weights.push_back(packer.pack(noise(kWidth, 1), {}, {.follows_gate = true}));
      weights.push_back(packer.pack(noise(8, 1), {}, {}));
    }

    const MatmulPlan plan = plan_matmuls(workers, gates, kBlockInputs);
    std::span<const OutputBlock> tasks = plan.tasks;
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      int outputs = 0;
      for (const OutputBlock& task : tasks.first(plan.tasks_by_node[node])) {
        for (const std::size_t gate_or_up : {3 * task.matmul, 3 * task.matmul + 1}) {
          const PackedWeight::Slice& slice = packed(*weights[gate_or_up]).slice_of(task.first_output);
          ASSERT_EQ(binder->nodes_of(slice.panels.data), std::vector{nodes[node]});
          ASSERT_LE(task.first_output + task.outputs, slice.end_output());
        }
        outputs += task.outputs;
      }
      tasks = tasks.subspan(plan.tasks_by_node[node]);
      const double due = 1.0 * kExperts * kWidth * nodes[node].cores / count_cores(nodes);
      EXPECT_NEAR(outputs, due, 0.05 * due) << "node " << node << " of " << nodes.size();
    }
  }
}

// The up projection is not said to follow its gate, so its slices end elsewhere.
TEST(NumaSlices, ChangeNoBit) {
  constexpr int kHidden = 300;
  constexpr int kWidth = 700;
  const std::vector<TokenId> tokens = {0, 127, 128, 400, kWidth - 1, 256, 555};
  const std::vector<int> rows = {0, 1, 2, 3, 4, 5, 6};
  for (const WeightEncoding encoding :
       {WeightEncoding::bfloat16, WeightEncoding::int8, WeightEncoding::mxfp4}) {
    const auto run_on = [&](int nodes) {
      const std::unique_ptr<Device> device = make_device(choose_instruction_set(), {even_nodes(nodes)});
      const WeightFormat format{encoding, false};
      Expert expert;
      device->pack_together([&] {
        expert = {device->pack(noise(kWidth, kHidden), noise(1, kWidth).read_all(), format),
                  device->pack(noise(kWidth, kHidden), {}, format),
                  device->pack(noise(kHidden, kWidth), {}, format)};
      });
      const Buffer memory = device->allocate(7 * row_bytes(DType::float32, 2 * kHidden + kWidth));
      const Tensor all = Tensor::contiguous(memory.get(), DType::float32, 7, 2 * kHidden + kWidth);
      const Tensor x = all.slice_cols(0, kHidden);
      device->embed(*expert.up, tokens, 1, x);
      device->experts(std::array{ExpertGroup{&expert, x, rows, all.slice_cols(kHidden, kHidden)}});
      device->linear(x, *expert.gate, all.slice_cols(2 * kHidden, kWidth));
      std::vector<float> values(rows.size() * all.cols);
      device->download(all, values);
      return values;
    };
    const std::vector<float> expected = run_on(1);
    EXPECT_LT(std::ranges::count(expected, 0.0F), std::ssize(expected) / 10);
    for (const int nodes : {2, 3, 8}) EXPECT_EQ(run_on(nodes), expected) << nodes << " nodes";
  }
}

TEST(PackTogether, ThrowsAReadErrorAndLeavesTheDeviceUsable) {
  const std::unique_ptr<Device> device = make_device(choose_instruction_set(), 2);
  const StoredMatrix cut{200, 4, WeightEncoding::float32,
                         [](std::int64_t, std::span<float>) { throw Error("cut"); }};
  EXPECT_THROW(device->pack_together([&] { device->pack(cut, {}, {}); }), Error);
  const auto give_up = [&] {
    device->pack(cut, {}, {});
    throw std::range_error("on purpose");
  };
  EXPECT_THROW(device->pack_together(give_up), std::range_error);
  EXPECT_NO_THROW(device->pack(noise(200, 4), {}, {}));
}

}  // namespace
}  // namespace cleave::cpu
