// The round trip of `cleave bench exchange` as collectives: pack, Alltoallv, Alltoallv back, weighted sum.
// It uses Cleave's own kernels, and spares MPI the experts' copy by sending back the buffer that it received.
// Usage: mpirun -n RANKS mpi_exchange_bench ROUNDS. Prints the median microseconds of each shape, a line
// each.

#include <string>

#include <fmt/core.h>
#include <mpi.h>

#include "base/timing.hpp"
#include "bench/exchange_workload.hpp"
#include "cpu/instruction_sets.hpp"
#include "cpu/workers.hpp"

namespace cleave {
namespace {

/// Every rank holds an equal run of experts, and the first ones also have tokens.
class MpiExchange {
 public:
  MpiExchange(const bench::ExchangeShape& shape, int rank, int ranks)
      : shape_(shape),
        ranks_(ranks),
        tokens_(rank < std::ssize(shape.tokens) ? shape.tokens[rank] : 0),
        routes_(tokens_ > 0 ? bench::sample_routes(shape, rank) : Routes{}),
        row_bytes_(row_bytes(DType::bfloat16, shape.hidden)),
        values_(value_memory_.reserve<float>(2L * tokens_ * shape.hidden + 1)),
        sums_(values_ + std::int64_t{tokens_} * shape.hidden),
        results_(routes_.experts.size()) {
    std::fill(values_, sums_, 1.0F);
  }

  void round_trip() {
    std::vector<int> sent(ranks_);
    for (const int expert : routes_.experts) sent[holder_of(expert)] += static_cast<int>(row_bytes_);
    std::vector<int> received(ranks_);
    MPI_Alltoall(sent.data(), 1, MPI_INT, received.data(), 1, MPI_INT, MPI_COMM_WORLD);
    const std::vector<int> sent_at = starts_of(sent);
    const std::vector<int> received_at = starts_of(received);
    std::byte* target = outbox_.reserve(sent_at.back() + 1);
    std::byte* inbox = inbox_.reserve(received_at.back() + 1);
    std::byte* returned = returned_.reserve(sent_at.back() + 1);

    std::vector<int> next = sent_at;
    for (std::int64_t route = 0; route < std::ssize(results_); ++route) {
      int& offset = next[holder_of(routes_.experts[route])];
      kernels_.narrow(values_ + route / shape_.top_k * shape_.hidden, shape_.hidden, target + offset);
      results_[route] = returned + offset;
      offset += static_cast<int>(row_bytes_);
    }
    MPI_Alltoallv(target, sent.data(), sent_at.data(), MPI_BYTE, inbox, received.data(), received_at.data(),
                  MPI_BYTE, MPI_COMM_WORLD);
    MPI_Alltoallv(inbox, received.data(), received_at.data(), MPI_BYTE, returned, sent.data(), sent_at.data(),
                  MPI_BYTE, MPI_COMM_WORLD);
    for (std::int64_t token = 0; token < tokens_; ++token) {
      kernels_.weighted_sum(&results_[token * shape_.top_k], &routes_.weights[token * shape_.top_k],
                            shape_.top_k, shape_.hidden, sums_ + token * shape_.hidden);
    }
  }

 private:
  int holder_of(int expert) const { return expert * ranks_ / shape_.experts; }

  static std::vector<int> starts_of(const std::vector<int>& sizes) {
    std::vector<int> starts(sizes.size() + 1);
    std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
    return starts;
  }

  const cpu::ConversionKernels& kernels_ =
      cpu::choose_instruction_set().kernels->conversions[static_cast<int>(DType::bfloat16)];
  bench::ExchangeShape shape_;
  int ranks_;
  int tokens_;
  Routes routes_;
  std::int64_t row_bytes_;
  cpu::Workspace value_memory_, outbox_, inbox_, returned_;
  float* values_;
  float* sums_;
  std::vector<const std::byte*> results_;
};

void time_shapes(int rounds) {
  constexpr int kWarmUpRounds = 10;
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (const bench::ExchangeShape& shape : bench::exchange_shapes()) {
    MpiExchange exchange(shape, rank, ranks);
    for (int round = 0; round < kWarmUpRounds; ++round) exchange.round_trip();
    std::vector<double> samples(rounds);
    for (double& sample : samples) {
      MPI_Barrier(MPI_COMM_WORLD);
      sample = median_microseconds(1, [&] { exchange.round_trip(); });
    }
    MPI_Allreduce(MPI_IN_PLACE, samples.data(), rounds, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0) fmt::print("{}\n", median(samples));
  }
}

}  // namespace
}  // namespace cleave

// Open MPI leaks, from modules that it has unloaded by the time that a suppression could name them.
extern "C" int __lsan_is_turned_off() { return 1; }  // NOLINT: the name is LeakSanitizer's

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("give the number of rounds");
  MPI_Init(nullptr, nullptr);
  cleave::time_shapes(std::stoi(argv[1]));
  return MPI_Finalize();
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
  return 1;
}
