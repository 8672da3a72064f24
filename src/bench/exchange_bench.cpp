#include "bench/exchange_bench.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/mapping.hpp"
#include "base/timing.hpp"
#include "bench/exchange_workload.hpp"
#include "cpu/cpu_device.hpp"
#include "cpu/instruction_sets.hpp"
#include "cpu/workers.hpp"
#include "exchange/expert_client.hpp"
#include "exchange/expert_server.hpp"
#include "host/child_process.hpp"
#include "planning/cluster_plan.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::bench {
namespace {

constexpr std::chrono::milliseconds kMaxSleep{100};
constexpr int kWarmUpRounds = 10;

/// Ranks that are forks of this process, which must have no other threads or children. The destructor kills
/// those that still run.
class ForkedRanks {
 public:
  ForkedRanks() = default;
  ForkedRanks(const ForkedRanks&) = delete;
  ForkedRanks& operator=(const ForkedRanks&) = delete;

  ~ForkedRanks() {
    for (const int pid : pids_) {
      ::kill(pid, SIGKILL);
      TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
    }
  }

  void start(const std::function<void()>& body) {
    const int pid = ::fork();
    if (pid < 0) throw Error("cannot start a rank: {}", errno_text());
    if (pid > 0) {
      pids_.insert(pid);
      return;
    }
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body();
    } catch (const std::exception& error) {
      log::warning("{}", describe_failure(error));
      std::_Exit(EXIT_FAILURE);
    }
    std::_Exit(EXIT_SUCCESS);
  }

  /// Waits until any of them ends. Throws unless it succeeded.
  void await_success_of_one() {
    int status = 0;
    const int pid = static_cast<int>(TEMP_FAILURE_RETRY(::wait(&status)));
    const bool is_ours = pids_.erase(pid) == 1;
    expect(is_ours, "a child of ours to end");
    if (status != 0) throw Error("a rank (pid {}) {}", pid, host::describe_exit_status(status));
  }

 private:
  std::set<int> pids_;
};

/// Gives all attention ranks one start time for a round, so that time spent waiting for a core counts.
class StartBarrier {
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

/// What the ranks of one shape have in common.
struct Setup : ExchangeBenchOptions {
  ExchangeShape shape;
  placement::Placement placement{{{shape.experts, shape.top_k}}, {ffn_ranks}};
  exchange::wire::Format format{shape.hidden, DType::bfloat16};
  int attention_ranks = static_cast<int>(shape.tokens.size());
  Mapping barrier_memory = map_shared(sizeof(StartBarrier));
  StartBarrier* barrier = new (barrier_memory.get()) StartBarrier;
};

/// Its experts only copy their input.
[[noreturn]] void run_ffn_rank(const Setup& setup, int rank, const transport::Channels& channels) {
  cpu::Workers workers(*cpu::choose_instruction_set().kernels, cpu::Threads::anywhere(setup.threads));
  exchange::ExpertServer server(setup.placement, rank, setup.format);
  for (const auto& channel : channels) server.connect(std::make_shared<transport::Link>(channel));
  transport::ChannelWaiter waiter;
  while (true) {
    const std::optional<exchange::ExpertServer::Work> work = server.dispatch_recv();
    if (!work) {
      waiter.wait(channels, -1, kMaxSleep);
      continue;
    }
    const Tensor results = work->results();
    const int ranges = workers.threads_for(std::int64_t{results.rows} * results.cols);
    workers.run({"copy", ranges}, [&](int range, cpu::Workspace&) {
      for (int route = results.rows * range / ranges; route < results.rows * (range + 1) / ranges; ++route) {
        std::memcpy(results.row(route), work->rows.row(work->row_of_route[route]), results.stride_bytes);
      }
    });
    workers.release_cores();
    exchange::ExpertServer::combine_send(*work);
  }
}

void run_attention_rank(const Setup& setup, int rank, const transport::Channels& channels,
                        std::span<double> samples) {
  const std::unique_ptr<Device> device = cpu::make_device(cpu::choose_instruction_set(), setup.threads);
  const exchange::HeldExperts none(setup.placement, setup.placement.attention_holder(), {});
  exchange::ExpertClient client(*device, setup.placement, none, setup.format);
  for (int holder = 0; const auto& channel : channels)
    client.connect(holder++, std::make_shared<transport::Link>(channel), /*shares_cores=*/true);
  const Routes routes = sample_routes(setup.shape, rank);
  const int tokens = setup.shape.tokens[rank];
  std::vector<float> values(std::int64_t{tokens} * setup.shape.hidden);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(i % 251);  // exact in bfloat16
  Scratch rows;
  Scratch sums;
  device->upload(values, rows.reshape(*device, tokens, setup.shape.hidden));
  sums.reshape(*device, tokens, setup.shape.hidden);

  transport::ChannelWaiter waiter;
  for (int round = 0; round < kWarmUpRounds + setup.rounds; ++round) {
    const Clock::time_point start = setup.barrier->await_round(round, setup.attention_ranks);
    for (exchange::Transfer transfer{0, rows, &routes, sums}; !transfer.is_done();) {
      const bool sent = client.dispatch_send(transfer);
      if (!client.combine_recv() && !sent) waiter.wait(channels, -1, kMaxSleep);
    }
    if (round >= kWarmUpRounds) samples[round - kWarmUpRounds] = microseconds_since(start);
  }

  // Waits for the others, so that the check below does not slow their last round.
  setup.barrier->await_round(kWarmUpRounds + setup.rounds, setup.attention_ranks);
  std::vector<float> returned(values.size());
  device->download(sums, returned);
  expect(std::ranges::equal(values, returned, [](float a, float b) { return std::abs(a - b) < 1e-3F; }),
         "the rows to come back");
}

/// Each attention rank's times in microseconds, from the common start of a round to its own last combine.
std::vector<std::vector<double>> time_round_trips(const Setup& setup) {
  std::vector<transport::Channels> attention_channels(setup.attention_ranks);
  std::vector<transport::Channels> ffn_channels(setup.ffn_ranks);
  for (transport::Channels& of_attention : attention_channels) {
    for (transport::Channels& of_ffn : ffn_channels) {
      auto [attention_end, ffn_end] = transport::make_window(planning::ClusterOptions{}.window_bytes);
      of_attention.push_back(transport::open_window(std::move(attention_end)));
      of_ffn.push_back(transport::open_window(std::move(ffn_end)));
    }
  }
  const Mapping sample_memory =
      map_shared(std::int64_t{sizeof(double)} * setup.attention_ranks * setup.rounds);
  const auto samples_of = [&](std::int64_t rank) {
    return std::span(reinterpret_cast<double*>(sample_memory.get()) + rank * setup.rounds, setup.rounds);
  };

  ForkedRanks ranks;
  for (int rank = 0; rank < setup.ffn_ranks; ++rank) {
    ranks.start([&] { run_ffn_rank(setup, rank, ffn_channels[rank]); });
  }
  for (int rank = 0; rank < setup.attention_ranks; ++rank) {
    ranks.start([&] { run_attention_rank(setup, rank, attention_channels[rank], samples_of(rank)); });
  }
  // FFN ranks exit only on a failure, so waiting for any rank reports that before the others hang.
  for (int finished = 0; finished < setup.attention_ranks; ++finished) ranks.await_success_of_one();

  std::vector<std::vector<double>> samples(setup.attention_ranks);
  for (int rank = 0; rank < setup.attention_ranks; ++rank)
    samples[rank].assign(samples_of(rank).begin(), samples_of(rank).end());
  return samples;
}

/// One thread's memcpy of the rows that one attention rank sends and gets back.
double time_copy(const ExchangeShape& shape, int rounds) {
  const std::int64_t bytes =
      size_of(DType::bfloat16) * shape.hidden * shape.tokens.front() * (1 + shape.top_k);
  const Mapping source = map_private(bytes);
  const Mapping target = map_private(bytes);
  std::memset(source.get(), 1, bytes);
  std::memset(target.get(), 0, bytes);
  return median_microseconds(rounds, [&] { std::memcpy(target.get(), source.get(), bytes); });
}

/// A round lasts until its slowest rank is done.
double median_round(const std::vector<std::vector<double>>& samples_by_rank) {
  std::vector<double> slowest = samples_by_rank.front();
  for (const std::vector<double>& samples : samples_by_rank) {
    std::ranges::transform(slowest, samples, slowest.begin(), std::ranges::max);
  }
  return median(slowest);
}

}  // namespace

void run_exchange_bench(ExchangeBenchOptions options, bool as_json) {
  if (options.threads == 0) options.threads = usable_cores();
  OrderedJson report = {{"isa", cpu::choose_instruction_set().name},
                        {"ffn_ranks", options.ffn_ranks},
                        {"threads", options.threads},
                        {"cases", OrderedJson::array()}};
  if (!as_json) fmt::print("    tokens  hidden  experts  top-k round trip, us   copy, us\n");
  for (const ExchangeShape& shape : exchange_shapes()) {
    const auto samples = time_round_trips({options, shape});
    const double round_trip_us = median_round(samples);
    const double copy_us = time_copy(shape, options.rounds);
    report["cases"].push_back({{"tokens", shape.tokens.front()},
                               {"tokens_by_rank", shape.tokens},
                               {"hidden", shape.hidden},
                               {"experts", shape.experts},
                               {"top_k", shape.top_k},
                               {"round_trip_us", round_trip_us},
                               {"copy_us", copy_us},
                               {"samples_us_by_rank", samples}});
    if (as_json) continue;
    fmt::print("{:>10} {:>7} {:>8} {:>6} {:>14.1f} {:>10.1f}\n", fmt::to_string(fmt::join(shape.tokens, "/")),
               shape.hidden, shape.experts, shape.top_k, round_trip_us, copy_us);
  }
  if (as_json) fmt::print("{}\n", report.dump());
}

}  // namespace cleave::bench
