#include <deque>
#include <limits>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "cpu/cpu_device.hpp"
#include "cuda/backend.hpp"
#include "cuda/route_rows.hpp"
#include "models/registry.hpp"
#include "ranks/attention_rank.hpp"
#include "ranks/ffn_rank.hpp"
#include "stand_in.hpp"
#include "transport/links.hpp"

// What a step asks of the GPU, as the stand-in counts it.
namespace cleave {
namespace {

constexpr int kLayers = 43;
constexpr int kSteadySteps = 4;

/// V4-Flash's layers, each as narrow as can be.
checkpoint::Config narrow_v4(int layers = kLayers) {
  Json values = Json::parse(R"({
    "model_type": "deepseek_v4", "dtype": "bfloat16", "vocab_size": 97, "hidden_size": 16, "num_hash_layers": 3,
    "num_attention_heads": 2, "head_dim": 16, "qk_rope_head_dim": 4, "q_lora_rank": 8, "o_groups": 2, "o_lora_rank": 8,
    "sliding_window": 9, "index_n_heads": 2, "index_head_dim": 8, "index_topk": 1,
    "moe_intermediate_size": 16, "n_routed_experts": 4, "num_experts_per_tok": 1
  })");
  values["num_hidden_layers"] = layers;
  for (int layer = 0; layer < layers; ++layer)
    values["compress_ratios"].push_back(layer < 2 ? 0 : layer % 2 == 0 ? 4 : 128);
  return {values, "a test"};
}

/// A rank's front end, and its one link.
struct FakeFrontEnd final : ranks::FrontEnd, ranks::Network {
  std::optional<protocol::Command> receive() override {
    if (commands.empty()) return std::nullopt;
    protocol::Command command = std::move(commands.front());
    commands.pop_front();
    return command;
  }
  void send(const protocol::Report& report) override {
    const auto* updates = std::get_if<protocol::Updates>(&report);
    if (updates == nullptr || !updates->ends_step) return;
    for (const auto& [id, update] : updates->requests) tokens.push_back(update.tokens.at(0).id);
    tallies.push_back(stand_in::take_tally());
  }
  void listen(const std::string& /*ucx_ip*/) override {}
  protocol::Endpoints endpoints() const override { return {}; }
  std::shared_ptr<transport::Channel> open(const protocol::Connect& /*order*/) override { return channel; }

  std::deque<protocol::Command> commands;
  std::shared_ptr<transport::Channel> channel;
  std::vector<TokenId> tokens;
  std::vector<stand_in::Tally> tallies;  // of each step
};

/// Attention is on a GPU, and an FFN rank on the CPU.
FakeFrontEnd generate(int ffn_ranks, bool uses_graphs, std::vector<int> resident_slots = {}) {
  const checkpoint::Config config = narrow_v4();
  const auto architecture = models::read_architecture(config);
  const auto checkpoint = checkpoint::make_dummy_checkpoint(config);
  const protocol::Settings settings{.numerics = {DType::bfloat16},
                                    .ffn_ranks = ffn_ranks,
                                    .batch = {2, 17},
                                    .max_model_len = 64,
                                    .kv_cache_bytes = 4 * kMiB,
                                    .ubatches = 1,
                                    .resident_slots = std::move(resident_slots)};
  const auto gpu = cuda::open_gpu({.uses_graphs = uses_graphs});
  const auto host = cpu::make_device(cpu::choose_instruction_set(), 1);
  FakeFrontEnd io;
  FakeFrontEnd ffn_io;
  const protocol::Assignment assignment{
      .settings = settings, .placement = {architecture->shape().layers, settings.placement_options()}};
  ranks::AttentionRank attention(*architecture, *checkpoint, *gpu, assignment, {io, io});
  std::optional<ranks::FfnRank> ffn;
  const auto run_until_idle = [&] {
    for (bool moved = true; moved;) {
      moved = attention.step();
      moved |= ffn && ffn->step();
    }
  };
  if (ffn_ranks > 0) {
    ffn.emplace(*architecture, *checkpoint, *host, assignment.expert_config(), 0, ranks::default_unit_cost(1),
                ranks::RankIo{ffn_io, ffn_io});
    const transport::Ends link = transport::shared_memory_link(1 << 16);
    io.channel = gpu->pin(link.near);
    ffn_io.channel = link.far;
    io.commands = {protocol::Connect{.initiates = true}};
    ffn_io.commands = {protocol::Connect{.peer_role = protocol::Role::attention}};
    run_until_idle();
  }
  // The two close their entries in different steps, which must not keep graphs from being replayed.
  constexpr int kSteps = cuda::GraphCache::kEagerRuns + 1 + kSteadySteps;
  io.commands = {protocol::Submit{0, {std::vector<TokenId>(8, 1), 1 + kSteps}},
                 protocol::Submit{1, {std::vector<TokenId>(9, 2), 1 + kSteps}}};
  stand_in::take_tally();
  run_until_idle();
  EXPECT_EQ(std::ssize(io.tokens), 2 * (1 + kSteps));
  return io;
}

void expect_steady_decode(int ffn_ranks, int waits) {
  const FakeFrontEnd replayed = generate(ffn_ranks, true);
  EXPECT_EQ(replayed.tokens, generate(ffn_ranks, false).tokens);
  for (const stand_in::Tally& tally : std::span(replayed.tallies).last(kSteadySteps)) {
    EXPECT_EQ(tally.waits, waits);
    EXPECT_LE(tally.launches, 2 * kLayers + 1);  // attention, the shared expert, and at last the head
    EXPECT_EQ(tally.allocations, 0);
  }
}

TEST(V4Decode, SLOW_WaitsOnceInAllWhenColocated) { expect_steady_decode(0, 1); }
TEST(V4Decode, WaitsOnceForEachLayerWithRemoteExpertsAndOnceForItsToken) {
  expect_steady_decode(1, kLayers + 1);
}

TEST(V4Decode, WaitsNoMoreForResidentExpertsAndNotAtAllForALayerOfThem) {
  std::vector slots(kLayers, 2);
  slots.back() = 4;
  const FakeFrontEnd io = generate(1, true, slots);
  for (const stand_in::Tally& tally : std::span(io.tallies).last(kSteadySteps))
    EXPECT_EQ(tally.waits, kLayers);
}

TEST(V4Prefill, WaitsForTheGpuAtEachLayerAndIsPassedThere) {
  const checkpoint::Config config = narrow_v4(6);
  const auto architecture = models::read_architecture(config);
  const auto checkpoint = checkpoint::make_dummy_checkpoint(config);
  const protocol::Assignment assignment{
      .settings = {.ffn_ranks = 0, .batch = {2, 40}, .max_model_len = 64, .kv_cache_bytes = 4 * kMiB},
      .placement = {architecture->shape().layers, {}}};
  const protocol::Submit long_prompt{0, {std::vector<TokenId>(40, 3), 1}};
  const protocol::Submit stream{1, {{1, 2}, 5}};
  const auto serve = [&](const protocol::Submit& first, int waits, const protocol::Submit& second) {
    const auto gpu = cuda::open_gpu({});
    FakeFrontEnd io;
    // With a clock that stands still, decode is always due.
    ranks::AttentionRank rank(*architecture, *checkpoint, *gpu, assignment, {io, io, [] { return 0.0; }});
    io.commands = {first};
    stand_in::take_tally();
    while (waits > 0 && rank.step()) waits -= static_cast<int>(stand_in::take_tally().waits);
    io.commands = {second};
    while (rank.step()) continue;
    return io.tokens;
  };
  EXPECT_EQ(serve(long_prompt, 3, stream), serve(stream, std::numeric_limits<int>::max(), long_prompt));
}

TEST(V4Prefill, FindsMostOfItsMemoryReadyAfterTheRehearsal) {
  // The logits, the sampler's peaks, and the indexer's top-k and scores depend on the requests.
  EXPECT_LE(generate(0, true).tallies.front().allocations, 4);
}

TEST(FewRows, ReachALinkWithTheWaitForTheirRoutes) {
  constexpr int kCols = 1024;
  constexpr int kMaxRows = cuda::Dispatcher::kMaxFetchedBytes / (kCols * sizeof(float));
  const auto gpu = cuda::open_gpu({});
  const transport::Ends link = transport::shared_memory_link(kMiB);
  const std::shared_ptr<transport::Channel> pinned = gpu->pin(link.near);
  // Waits until the rows are published, after `between` has run.
  const auto count_waits = [&](int rows, float value, const std::function<void(Tensor)>& between) {
    Scratch x;
    gpu->upload(std::vector(std::size_t{1} * rows * kCols, value), x.reshape(*gpu, rows, kCols));
    const std::vector<int> experts(rows);
    std::vector<int> row_of_route(rows);
    const std::array holders = {0};
    RouteTable table;
    table.count(experts, 1, holders, 1, 1);
    stand_in::take_tally();
    gpu->await_routes(x, DType::float32, false);
    between(x);
    const Tensor out =
        Tensor::contiguous(pinned->device_address(pinned->outbox(0).data()), DType::float32, rows, kCols);
    gpu->dispatch({x, table, std::array{DispatchTarget{out, row_of_route}}});
    pinned->publish_rows(0, 0, rows * out.stride_bytes);
    const std::span<std::byte> arrived = link.far->receive().value().bytes;
    return std::pair{stand_in::take_tally().waits,
                     reinterpret_cast<const float*>(arrived.data())[rows * kCols - 1]};
  };
  EXPECT_EQ(count_waits(kMaxRows, 5, [](Tensor) {}), std::pair(1, 5.0F));
  EXPECT_EQ(count_waits(kMaxRows + 1, 6, [](Tensor) {}), std::pair(2, 6.0F));
  EXPECT_EQ(count_waits(1, 7, [&](Tensor x) { gpu->clamp(x, 3); }), std::pair(2, 3.0F)) << "a stale copy";
}

TEST(GpuMemory, GrowsWithoutAWait) {
  const auto gpu = cuda::open_gpu({});
  Scratch scratch;
  stand_in::take_tally();
  for (const int rows : {1, 100, 10'000}) gpu->clamp(scratch.reshape(*gpu, rows, 1), 1);
  EXPECT_EQ(stand_in::take_tally().waits, 0);
}

TEST(AHungGpu, IsAnErrorAfterADeadline) {
  cuda::Queue queue(0, false, std::chrono::milliseconds(5));
  queue.run(cuda::Clamp{});
  stand_in::set_hung(true);
  EXPECT_THAT([&] { queue.finish(); }, testing::ThrowsMessage<Error>(testing::HasSubstr("seems to hang")));
  stand_in::set_hung(false);
}

}  // namespace
}  // namespace cleave
