#include <cmath>
#include <cstring>
#include <deque>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "cpu/cpu_device.hpp"
#include "exchange/expert_client.hpp"
#include "transport/channel_wrapper.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::exchange {
namespace {

class WatchedChannel final : public transport::ChannelWrapper {
 public:
  WatchedChannel(std::shared_ptr<Channel> inner, std::function<void()> on_publish)
      : ChannelWrapper(std::move(inner)), on_publish_(std::move(on_publish)) {}

  void publish_rows(int slot, std::int64_t head_bytes, std::int64_t bytes) override {
    on_publish_();
    ChannelWrapper::publish_rows(slot, head_bytes, bytes);
  }

 private:
  std::function<void()> on_publish_;
};

TEST(HandOver, TheSharedExpertRunsBeforeARankOnTheSameCoresAndBesideAnyOther) {
  constexpr wire::Format kTinyFormat{8};
  const std::unique_ptr<Device> device =
      cpu::make_device(cpu::choose_instruction_set(), {.nodes = {{0, 1}}, .projected = 1});
  const placement::Placement placement({{.experts = 2, .shared_parameters = 1}}, {.ffn_ranks = 2});
  const StoredMatrix ones{kTinyFormat.cols, kTinyFormat.cols, WeightEncoding::float32,
                          [](std::int64_t, std::span<float> out) { std::ranges::fill(out, 1.0F); }};
  const HeldExperts shared(placement, placement.attention_holder(), [&](int, int) {
    return Expert{device->pack(ones, {}, {}), device->pack(ones, {}, {}), device->pack(ones, {}, {})};
  });
  ExpertClient client(*device, placement, shared, kTinyFormat);

  std::vector<std::string> events;
  std::vector<std::shared_ptr<transport::Channel>> far_ends;
  for (const int holder : {0, 1}) {
    auto [near, far] =
        transport::make_window(transport::window_bytes_for(wire::slot_bytes_for(kTinyFormat, 3)));
    far_ends.push_back(transport::open_window(std::move(far)));
    const auto channel =
        std::make_shared<WatchedChannel>(transport::open_window(std::move(near)), [&, holder] {
          if (std::ranges::count(device->take_job_times(), "experts' down", &JobTime::name) > 0)
            events.emplace_back("shared expert");
          events.push_back(fmt::format("rank {}", holder));
        });
    client.connect(holder, std::make_shared<transport::Link>(channel), /*shares_cores=*/holder == 0);
  }

  const Routes routes{3, {0, 1, 2}, {1, 1, 1}};
  Scratch row;
  Transfer transfer{0, row.reshape(*device, 1, kTinyFormat.cols), &routes, row};
  client.dispatch_send(transfer);
  EXPECT_EQ(events, (std::vector<std::string>{"rank 1", "shared expert", "rank 0"}));
}

/// An attention rank that holds every expert, and has a prefill of one token for each.
class LocalExperts : public testing::Test {
 protected:
  static constexpr int kExperts = 8;
  static constexpr int kCols = 8;
  static constexpr double kExpertCost = 3.0 * kCols * kCols * placement::kMemoryBoundRows;

  Transfer transfer(StepKind step, double unit_cost) {
    const Tensor rows = buffers.emplace_back().reshape(*device, kExperts, kCols);
    device->upload(std::vector(std::size_t{kExperts} * kCols, 1.0F), rows);
    return {0, rows, &routes, rows, step, unit_cost};
  }

  /// Returns the calls that it took, or -1 if it stalled.
  int complete(Transfer& transfer) {
    int calls = 0;
    for (; !transfer.is_done(); ++calls) {
      const bool sent = client.dispatch_send(transfer);
      if (!client.combine_recv() && !sent) return -1;
    }
    return calls;
  }

  std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), 1);
  placement::Placement placement{{{.experts = kExperts}}, {}};
  HeldExperts held{placement, placement.attention_holder(), [this](int, int expert) {
                     const StoredMatrix matrix{
                         kCols, kCols, WeightEncoding::float32,
                         [=](std::int64_t, std::span<float> out) { std::ranges::fill(out, 1.0F + expert); }};
                     return Expert{device->pack(matrix, {}, {}), device->pack(matrix, {}, {}),
                                   device->pack(matrix, {}, {})};
                   }};
  ExpertClient client{*device, placement, held, {kCols}};
  Routes routes{1, {0, 1, 2, 3, 4, 5, 6, 7}, std::vector(kExperts, 1.0F)};
  std::deque<Scratch> buffers;
};

TEST_F(LocalExperts, RunOnceEachInUnitsToTheSameBits) {
  Transfer whole = transfer(StepKind::decode, INFINITY);
  Transfer cut = transfer(StepKind::prefill, 2 * kExpertCost);
  EXPECT_EQ(complete(whole), 1);
  EXPECT_EQ(complete(cut), kExperts / 2);
  EXPECT_EQ(std::memcmp(whole.out.data, cut.out.data, sizeof(float) * kExperts * kCols), 0);
}

TEST_F(LocalExperts, OfStepsThatHoldEverySlotDoNotBlockDecode) {
  std::deque<Transfer> prefills;
  for (int ubatch = 0; ubatch < transport::Channel::kSlots; ++ubatch)
    client.dispatch_send(prefills.emplace_back(transfer(StepKind::prefill, kExpertCost)));
  EXPECT_EQ(prefills.back().sent_tokens, 0) << "the last slot is kept free";
  Transfer short_prefill = transfer(StepKind::short_prefill, kExpertCost);
  client.dispatch_send(short_prefill);
  Transfer decode = transfer(StepKind::decode, INFINITY);
  EXPECT_EQ(complete(decode), 2);
  EXPECT_TRUE(short_prefill.is_done());
  EXPECT_FALSE(prefills.front().is_done());
}

}  // namespace
}  // namespace cleave::exchange
