// The combine with dispatch's counts, against one that has to count the routes before its range again.
// Usage: combine_bench ROUNDS. Prints one JSON object.

#include <cstring>
#include <string>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/timing.hpp"
#include "bench/exchange_workload.hpp"
#include "cpu/instruction_sets.hpp"
#include "cpu/ops.hpp"

namespace cleave {
namespace {

constexpr int kUpstreamCores = 48;

class Combine {
 public:
  Combine(const bench::ExchangeShape& shape, cpu::Workers& workers, int ranges)
      : workers_(workers),
        routes_(bench::sample_routes(shape, 0)),
        holder_of_expert_(shape.experts),
        first_route_(shape.experts) {
    table_.count(routes_.experts, shape.top_k, holder_of_expert_, 1, ranges);
    for (int expert = 1; expert < shape.experts; ++expert) {
      first_route_[expert] = first_route_[expert - 1] + table_.routes_to(expert - 1);
    }
    results_ = allocate(result_memory_, DType::bfloat16, table_.share(0).routes, shape.hidden);
    out_ = allocate(out_memory_, DType::float32, shape.tokens.front(), shape.hidden);
    for (int route = 0; route < results_.rows; ++route)
      std::memset(results_.row(route), 48 + route % 16, results_.stride_bytes);
  }

  void reuse(int range, cpu::Workspace& workspace) const {
    cpu::combine_range(workers_, {table_, {&results_, 1}, routes_.weights, out_}, range, workspace);
  }

  /// The rescan touches only the expert ids, in one tight loop.
  void rescan(int range, cpu::Workspace& workspace) const {
    const std::int64_t per_token = routes_.per_token;
    std::vector<int> next_route = first_route_;
    const int* expert = routes_.experts.data();
    for (const int* end = expert + table_.first_token(range) * per_token; expert < end; ++expert)
      ++next_route[*expert];

    auto* rows = workspace.reserve<const std::byte*>(per_token);
    for (int token = table_.first_token(range), end = table_.first_token(range + 1); token < end; ++token) {
      for (int k = 0; k < per_token; ++k) rows[k] = results_.row(next_route[*expert++]++);
      workers_.conversions(results_.dtype)
          .weighted_sum(rows, &routes_.weights[token * per_token], routes_.per_token, out_.cols,
                        cpu::floats(out_, token));
    }
  }

  std::vector<float> take_sums() const {
    std::vector<float> sums(cpu::floats(out_, 0), cpu::floats(out_, out_.rows));
    std::fill(cpu::floats(out_, 0), cpu::floats(out_, out_.rows), 0.0F);
    return sums;
  }

 private:
  static Tensor allocate(cpu::Workspace& memory, DType dtype, int rows, int cols) {
    return Tensor::contiguous(memory.reserve(rows * row_bytes(dtype, cols)), dtype, rows, cols);
  }

  cpu::Workers& workers_;
  Routes routes_;
  std::vector<int> holder_of_expert_, first_route_;
  RouteTable table_;
  cpu::Workspace result_memory_, out_memory_;
  Tensor results_, out_;
};

nlohmann::json time_shape(const bench::ExchangeShape& shape, cpu::Workers& workers, int rounds) {
  const int tokens = shape.tokens.front();
  const int threads =
      std::min(workers.threads_for(std::int64_t{tokens} * shape.top_k * shape.hidden), tokens);
  const int partitions = std::min(kUpstreamCores, tokens);
  const Combine on_threads(shape, workers, threads);
  const Combine on_partitions(shape, workers, partitions);
  cpu::Workspace workspace;

  nlohmann::json times;
  std::vector<std::vector<float>> sums;
  for (const auto& [name, method] :
       {std::pair("rescan", &Combine::rescan), std::pair("reuse", &Combine::reuse)}) {
    const auto task = std::bind_front(method, &on_threads);
    times[name]["threads_us"] = median_microseconds(rounds, [&] { workers.run({"combine", threads}, task); });
    for (int range = 0; range < partitions; ++range) {
      const auto run_alone = std::bind_front(method, &on_partitions, range, std::ref(workspace));
      times[name]["partition_us"].push_back(median_microseconds(rounds, run_alone));
    }
    sums.push_back(on_partitions.take_sums());
  }
  expect(sums.front() == sums.back(), "the same sums from both");
  return times;
}

}  // namespace
}  // namespace cleave

int main(int argc, char** argv) try {
  using namespace cleave;
  if (argc != 2) throw Error("give the number of rounds");
  cpu::Workers workers(*cpu::choose_instruction_set().kernels, cpu::Threads::anywhere(usable_cores()));
  nlohmann::json cases;
  for (const bench::ExchangeShape& shape : bench::exchange_shapes())
    cases.push_back(time_shape(shape, workers, std::stoi(argv[1])));
  fmt::print("{}\n", nlohmann::json{{"cases", cases}}.dump());
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
  return 1;
}
