#include <numeric>
#include <random>

#include "base/error.hpp"
#include "bench.hpp"

namespace cleave::gpu_bench {
namespace {

constexpr int kTopK = 6;
constexpr DType kRowType = DType::bfloat16;

/// The tokens of each expert, as an even router would choose them.
using Load = std::vector<std::vector<int>>;

Load sample_load(int tokens, int experts, std::mt19937& random) {
  Load load(experts);
  std::vector<int> order(experts);
  std::iota(order.begin(), order.end(), 0);
  for (int token = 0; token < tokens; ++token) {
    std::ranges::shuffle(order, random);
    for (const int expert : std::span(order).first(kTopK)) load[expert].push_back(token);
  }
  return load;
}

/// Two matmuls for each expert, on bfloat16 weights. It is spared the gathering and the activation.
double time_with_blas(Bench& bench, const std::vector<std::vector<ExpertGroup>>& batches) {
  Device& device = bench.device;
  const int hidden = bench.shapes.hidden;
  const int width = bench.shapes.expert_width;
  const int copies = bench.sets_for(6.0 * hidden * width);
  const int tokens = batches.front().front().rows.rows;
  const Scratch gates_and_ups = random_rows(device, copies * 2 * width, hidden, kRowType);
  const Scratch downs = random_rows(device, copies * hidden, width, kRowType);
  const Scratch activations = random_rows(device, tokens, width, kRowType);
  const Scratch sums = random_rows(device, tokens, std::max(hidden, 2 * width));
  int copy = 0;
  return bench.time_baseline(static_cast<int>(batches.size()), [&](int set) {
    for (const ExpertGroup& group : batches[set]) {
      copy = (copy + 1) % copies;
      bench.baseline.multiply(group.rows.slice_rows(0, group.out.rows),
                              gates_and_ups.slice_rows(copy * 2 * width, 2 * width), sums.data);
      bench.baseline.multiply(activations.slice_rows(0, group.out.rows),
                              downs.slice_rows(copy * hidden, hidden), sums.data);
    }
  });
}

/// As a colocated rank runs them: from the gate's logits to the weighted sums, without the host.
double time_with_routing(Bench& bench, std::span<const Expert> experts, const std::vector<Load>& loads,
                         int tokens) {
  Device& device = bench.device;
  const RouterSpec spec{.experts = bench.shapes.experts, .top_k = kTopK, .scoring = Scoring::sqrt_softplus};
  std::vector<Scratch> logits(loads.size());
  for (std::size_t set = 0; set < loads.size(); ++set) {
    std::vector<float> values(std::size_t{1} * tokens * spec.experts);
    for (int expert = 0; expert < spec.experts; ++expert) {
      for (const int token : loads[set][expert]) values[token * spec.experts + expert] = 1;
    }
    device.upload(values, logits[set].reshape(device, tokens, spec.experts));
  }
  const std::unique_ptr<ExpertTable> table = device.make_expert_table(experts, kRowType);
  const Scratch x = random_rows(device, tokens, bench.shapes.hidden);
  const Scratch sums = random_rows(device, tokens, bench.shapes.hidden);
  return bench.time(static_cast<int>(loads.size()),
                    [&](int set) { table->run(x, *device.choose_experts({spec, logits[set]}), sums); });
}

}  // namespace

void time_experts(Bench& bench) {
  constexpr WeightFormat kFormat{WeightEncoding::mxfp4, /*exact=*/false};
  constexpr float kSwigluLimit = 10;
  Device& device = bench.device;
  const Shapes& v4 = bench.shapes;
  const StoredMatrix up = random_matrix(kFormat.encoding, v4.expert_width, v4.hidden);
  const StoredMatrix down = random_matrix(kFormat.encoding, v4.hidden, v4.expert_width);
  const auto expert_bytes = static_cast<double>(3 * packed_bytes(up, kFormat));
  std::vector<Expert> experts;

  for (const int tokens : v4.expert_tokens) {
    const std::string name = fmt::format("experts/mxfp4/{}", tokens);
    if (!bench.wants(name)) continue;
    while (std::ssize(experts) < v4.experts) {
      experts.push_back({device.pack(up, {}, kFormat), device.pack(up, {}, kFormat),
                         device.pack(down, {}, kFormat), kSwigluLimit});
    }
    const Scratch x = random_rows(device, tokens, v4.hidden, kRowType);
    const Scratch out = random_rows(device, tokens * kTopK, v4.hidden, kRowType);
    const int sets = bench.sets_for(kTopK * expert_bytes);
    Work work{1.0 * (x.rows + out.rows) * static_cast<double>(x.stride_bytes),
              6.0 * out.rows * v4.hidden * v4.expert_width};

    std::mt19937 random(tokens);
    std::vector<Load> loads(sets);
    std::vector<std::vector<ExpertGroup>> batches(sets);
    for (int set = 0; set < sets; ++set) {
      loads[set] = sample_load(tokens, v4.experts, random);
      for (int expert = 0, first = 0; expert < v4.experts; ++expert) {
        const auto count = static_cast<int>(loads[set][expert].size());
        if (count == 0) continue;
        batches[set].push_back({&experts[expert], x, loads[set][expert], out.slice_rows(first, count)});
        first += count;
        work.bytes += expert_bytes / sets;
      }
    }
    const double blas = time_with_blas(bench, batches);
    const auto report = [&](const std::string& label, double ours) {
      bench.report(label, work, ours,
                   fmt::format("; {:.0f}% of the speed of cuBLAS, {:.1f} us", 100 * blas / ours, blas));
    };
    report(name, bench.time(sets, [&](int set) { device.experts(batches[set]); }));
    report(name + "/with_routing", time_with_routing(bench, experts, loads, tokens));
  }
}

}  // namespace cleave::gpu_bench
