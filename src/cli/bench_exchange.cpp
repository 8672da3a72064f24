#include "cli/bench_exchange.hpp"

#include <cstring>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/mapping.hpp"
#include "base/timing.hpp"
#include "bench/exchange_trial.hpp"
#include "cpu/instruction_sets.hpp"

namespace cleave::cli {
namespace {

/// One thread's memcpy of the rows that one attention rank sends and gets back.
double time_copy(const bench::ExchangeShape& shape, int rounds) {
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

void bench_exchange(const ExchangeBenchOptions& options, bool as_json) {
  constexpr int kWarmUpRounds = 10;
  OrderedJson report = {{"isa", cpu::choose_instruction_set().name},
                        {"ffn_ranks", options.ffn_ranks},
                        {"threads", options.threads},
                        {"cases", OrderedJson::array()}};
  if (!as_json) fmt::print("    tokens  hidden  experts  top-k round trip, us   copy, us\n");
  for (const bench::ExchangeShape& shape : bench::exchange_shapes()) {
    const auto samples =
        bench::run_exchange_trial({shape, options.ffn_ranks, options.threads, kWarmUpRounds, options.rounds});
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

}  // namespace cleave::cli
