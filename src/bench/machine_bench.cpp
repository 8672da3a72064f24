#include "bench/machine_bench.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/byte_size.hpp"
#include "base/host.hpp"
#include "base/timing.hpp"
#include "cpu/cpu_device.hpp"
#include "models/registry.hpp"
#include "planning/matrix_list.hpp"

namespace cleave::bench {
namespace {

using planning::MatrixList;
using planning::WeightCost;

// The rows of a matmul in a prefill. An expert gets only some of a step's tokens.
constexpr int kAttentionRows = 256;
constexpr int kExpertRows = 48;

/// One call of a kernel, for so many rows.
struct Kernel {
  WeightCost cost;
  std::function<void(int rows)> run;
};

/// Makes the kernels of a model's matmuls, which share their inputs and outputs.
class KernelMaker {
 public:
  KernelMaker(Device& device, const models::Architecture& architecture, const layers::WeightLoader& loader)
      : device_(device), architecture_(architecture), loader_(loader), shape_(architecture.shape()) {
    architecture.load_models({loader.checkpoint, list_, loader.numerics});
    // An embedding is no matmul, and a head would outweigh the layers that fit here.
    std::ranges::copy_if(list_.matrices(), std::back_inserter(matrices_), [&](const auto& matrix) {
      return matrix.stored.rows != shape_.vocab_size || matrix.stored.cols != shape_.hidden_size;
    });
    if (matrices_.empty()) matrices_ = list_.matrices();
    int cols = shape_.hidden_size;
    for (const MatrixList::Matrix& matrix : matrices_)
      cols = static_cast<int>(std::max<std::int64_t>({cols, matrix.stored.rows, matrix.stored.cols}));
    const int rows = std::max(kAttentionRows, kExpertRows * shape_.layers.back().routes_per_token);
    std::vector<float> values(std::int64_t{rows} * cols);
    std::ranges::generate(values, [angle = 0.0F]() mutable { return std::sin(angle += 0.5F); });
    for (Scratch* buffer : {&inputs_, &outputs_}) device.upload(values, buffer->reshape(device, rows, cols));
    std::iota(row_of_route_.begin(), row_of_route_.end(), 0);
  }

  Kernel of_attention(int index) {
    const MatrixList::Matrix& matrix = matrices_[index % matrices_.size()];
    const std::shared_ptr weight = device_.pack(matrix.stored, {}, matrix.format);
    return {matrix.cost(), [this, weight](int rows) {
              device_.linear(inputs_.reshape(device_, rows, weight->inputs), *weight,
                             outputs_.reshape(device_, rows, weight->outputs));
            }};
  }

  /// As many experts as a token chooses, which run together.
  Kernel of_experts(int index) {
    const int layer = shape_.target_layers - 1;
    const int routes = shape_.layers[layer].routes_per_token;
    const auto experts = std::make_shared<std::vector<Expert>>();
    MatrixList list;
    for (int route = 0; route < routes; ++route) {
      const int expert = (index * routes + route) % shape_.layers[layer].experts;
      experts->push_back(architecture_.load_expert(loader_, layer, expert));
      architecture_.load_expert({loader_.checkpoint, list, loader_.numerics}, layer, expert);
    }
    return {list.total(), [this, experts, routes](int rows) {
              const Tensor in = inputs_.reshape(device_, rows, shape_.hidden_size);
              const Tensor out = outputs_.reshape(device_, rows * routes, shape_.hidden_size);
              std::vector<ExpertGroup> groups(routes);
              for (int route = 0; route < routes; ++route) {
                groups[route] = {&(*experts)[route], in, std::span(row_of_route_).first(rows),
                                 out.slice_rows(route * rows, rows)};
              }
              device_.experts(groups);
            }};
  }

 private:
  Device& device_;
  const models::Architecture& architecture_;
  const layers::WeightLoader& loader_;
  models::ModelShape shape_;
  MatrixList list_;
  std::vector<MatrixList::Matrix> matrices_;
  Scratch inputs_, outputs_;
  std::array<int, kExpertRows> row_of_route_{};
};

/// Runs kernels in turn, so that none finds its weights in a cache.
class RooflineMeter {
 public:
  RooflineMeter(const std::function<Kernel(int)>& make, double bytes, int prefill_rows)
      : prefill_{prefill_rows} {
    constexpr int kMaxKernels = 1024;  // for a tiny model
    while (bytes > 0 && std::ssize(kernels_) < kMaxKernels)
      bytes -= kernels_.emplace_back(make(static_cast<int>(kernels_.size()))).cost.bytes;
    kernels_.front().run(prefill_rows);  // pays for fresh memory
  }

  void sample() {
    constexpr double kMicroseconds = 150'000;
    for (Tally* tally : {&decode_, &prefill_}) {
      const Clock::time_point start = Clock::now();
      while (microseconds_since(start) < kMicroseconds) {
        const Kernel& kernel = kernels_[tally->calls++ % kernels_.size()];
        kernel.run(tally->rows);
        tally->cost = tally->cost + kernel.cost;
      }
      tally->microseconds += microseconds_since(start);
    }
  }

  /// The arithmetic rate is that of the rows after the first, whose time is the reading of the weights.
  planning::Roofline roofline() const {
    const double bytes_per_microsecond = decode_.cost.bytes / decode_.microseconds;
    const double reading = std::min(prefill_.cost.bytes / bytes_per_microsecond, prefill_.microseconds / 2);
    return {bytes_per_microsecond * 1e6,
            2 * (prefill_.rows - 1) * prefill_.cost.parameters / (prefill_.microseconds - reading) / 1e6};
  }

 private:
  struct Tally {
    int rows = 1;
    std::size_t calls = 0;
    WeightCost cost;
    double microseconds = 0;
  };

  std::vector<Kernel> kernels_;
  Tally decode_, prefill_;
};

/// As a rank that has the machine to itself would take them.
cpu::Threads threads_on_nodes(int count) {
  std::vector<NumaNode> nodes = usable_numa_nodes();
  if (nodes.size() < 2 || count_cores(nodes) != count) return cpu::Threads::anywhere(count);
  return {std::move(nodes), make_numa_binder()};
}

}  // namespace

planning::Processor measure_processor(const checkpoint::Config& config, protocol::Settings settings,
                                      int threads) {
  const std::int64_t memory_bytes = available_memory_bytes();
  // Several times the last-level cache that so many cores may have.
  const auto bytes = static_cast<double>(std::min((256 + 32 * threads) * kMiB, memory_bytes / 8));
  settings.model.dummy_weights = true;
  const auto checkpoint = settings.model.open_checkpoint(config);
  const auto architecture = models::read_architecture(config);
  const auto device = cpu::make_device(cpu::choose_instruction_set(), threads_on_nodes(threads));
  const layers::WeightLoader loader{*checkpoint, *device, settings.numerics};

  KernelMaker maker(*device, *architecture, loader);
  RooflineMeter attention(std::bind_front(&KernelMaker::of_attention, &maker), bytes, kAttentionRows);
  RooflineMeter experts(std::bind_front(&KernelMaker::of_experts, &maker), bytes, kExpertRows);
  // In turn, as a machine's speed drifts.
  for (int round = 0; round < 4; ++round) {
    attention.sample();
    experts.sample();
  }
  return {memory_bytes, attention.roofline(), experts.roofline()};
}

}  // namespace cleave::bench
