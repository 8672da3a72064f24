#include "bench/exchange_trial.hpp"

#include <atomic>
#include <cmath>
#include <cstring>
#include <thread>

#include "base/mapping.hpp"
#include "base/timing.hpp"
#include "bench/forked_ranks.hpp"
#include "cpu/cpu_device.hpp"
#include "cpu/workers.hpp"
#include "exchange/expert_client.hpp"
#include "exchange/expert_server.hpp"
#include "planning/cluster_plan.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::bench {
namespace {

constexpr std::chrono::milliseconds kLongestSleep{100};

/// Starts every attention rank's round at one moment, so that time spent waiting for a core is counted.
class StartingLine {
 public:
  Clock::time_point await_round(int round, int ranks) {
    if (++arrivals_ == (round + 1) * ranks) {
      start_ = Clock::now();
      rounds_started_ = round + 1;
    }
    while (rounds_started_ <= round) std::this_thread::yield();
    return start_;
  }

 private:
  std::atomic<int> arrivals_ = 0;
  std::atomic<int> rounds_started_ = 0;
  Clock::time_point start_;
};

/// What the ranks of a trial have in common.
struct Setup : ExchangeTrial {
  placement::Placement placement{{{shape.experts, shape.top_k}}, {ffn_ranks}};
  exchange::wire::Format format{shape.hidden, DType::bfloat16};
  int senders = static_cast<int>(shape.tokens.size());
  Mapping line_memory = map_shared(sizeof(StartingLine));
  StartingLine* line = new (line_memory.get()) StartingLine;
};

[[noreturn]] void run_ffn_rank(const Setup& setup, int rank, const transport::Channels& channels) {
  cpu::Workers workers(*cpu::choose_instruction_set().kernels, setup.threads);
  exchange::ExpertServer server(setup.placement, rank, setup.format);
  for (const auto& channel : channels) server.connect(std::make_shared<transport::Link>(channel));
  transport::NewsWaiter waiter;
  while (true) {
    const std::optional<exchange::ExpertServer::Work> work = server.dispatch_recv();
    if (!work) {
      waiter.wait(channels, -1, kLongestSleep);
      continue;
    }
    const Tensor results = work->results();
    const int ranges = workers.threads_for(std::int64_t{results.rows} * results.cols);
    workers.run(ranges, [&](int range, cpu::Workspace&) {
      for (int route = results.rows * range / ranges; route < results.rows * (range + 1) / ranges; ++route) {
        std::memcpy(results.row(route), work->rows.row(work->row_of_route[route]), results.stride_bytes);
      }
    });
    workers.rest();
    exchange::ExpertServer::combine_send(*work);
  }
}

void run_attention_rank(const Setup& setup, int rank, const transport::Channels& channels,
                        std::span<double> samples) {
  const std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), setup.threads);
  const exchange::HeldExperts none(setup.placement, setup.placement.attention_holder(), {});
  exchange::ExpertClient client(*device, setup.placement, none, setup.format);
  for (int holder = 0; const auto& channel : channels)
    client.connect(holder++, std::make_shared<transport::Link>(channel));
  const Routes routes = draw_routes(setup.shape, rank);
  const int tokens = setup.shape.tokens[rank];
  std::vector<float> values(std::int64_t{tokens} * setup.shape.hidden);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(i % 251);  // exact in bfloat16
  Scratch rows;
  Scratch sums;
  device->upload(values, rows.reshape(*device, tokens, setup.shape.hidden));
  sums.reshape(*device, tokens, setup.shape.hidden);

  transport::NewsWaiter waiter;
  for (int round = 0; round < setup.warm_up_rounds + setup.rounds; ++round) {
    const Clock::time_point start = setup.line->await_round(round, setup.senders);
    for (exchange::Transfer transfer{0, rows, &routes, sums}; !transfer.is_done();) {
      const bool sent = client.dispatch_send(transfer);
      if (!client.combine_recv() && !sent) waiter.wait(channels, -1, kLongestSleep);
    }
    if (round >= setup.warm_up_rounds) samples[round - setup.warm_up_rounds] = microseconds_since(start);
  }
  setup.line->await_round(setup.warm_up_rounds + setup.rounds, setup.senders);  // the check must delay nobody

  std::vector<float> returned(values.size());
  device->download(sums, returned);
  expect(std::ranges::equal(values, returned, [](float a, float b) { return std::abs(a - b) < 1e-3F; }),
         "the rows to come back");
}

}  // namespace

std::vector<std::vector<double>> run_exchange_trial(const ExchangeTrial& trial) {
  const Setup setup{trial};
  std::vector<transport::Channels> attention_channels(setup.senders);
  std::vector<transport::Channels> ffn_channels(setup.ffn_ranks);
  for (transport::Channels& of_attention : attention_channels) {
    for (transport::Channels& of_ffn : ffn_channels) {
      auto [attention_end, ffn_end] = transport::make_window(planning::ClusterOptions{}.window_bytes);
      of_attention.push_back(transport::open_window(std::move(attention_end)));
      of_ffn.push_back(transport::open_window(std::move(ffn_end)));
    }
  }
  const Mapping sample_memory = map_shared(std::int64_t{sizeof(double)} * setup.senders * setup.rounds);
  const auto samples_of = [&](std::int64_t rank) {
    return std::span(reinterpret_cast<double*>(sample_memory.get()) + rank * setup.rounds, setup.rounds);
  };

  ForkedRanks ranks;
  for (int rank = 0; rank < setup.ffn_ranks; ++rank) {
    ranks.start([&] { run_ffn_rank(setup, rank, ffn_channels[rank]); });
  }
  for (int rank = 0; rank < setup.senders; ++rank) {
    ranks.start([&] { run_attention_rank(setup, rank, attention_channels[rank], samples_of(rank)); });
  }
  // Only attention ranks end by themselves, so any failure is met here before it can hang the rest.
  for (int finished = 0; finished < setup.senders; ++finished) ranks.await_success_of_one();

  std::vector<std::vector<double>> samples(setup.senders);
  for (int rank = 0; rank < setup.senders; ++rank)
    samples[rank].assign(samples_of(rank).begin(), samples_of(rank).end());
  return samples;
}

}  // namespace cleave::bench
