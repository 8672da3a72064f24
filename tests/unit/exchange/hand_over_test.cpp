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

}  // namespace
}  // namespace cleave::exchange
