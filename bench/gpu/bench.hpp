#pragma once

#include <functional>
#include <regex>
#include <string>

#include "baseline.hpp"
#include "random_data.hpp"
#include "shapes.hpp"

namespace cleave::gpu_bench {

/// The least that an operation must do: read each input and write each output once.
struct Work {
  double bytes = 0;
  double flops = 0;
};

/// Queues an operation on one of several sets of its data.
using Call = std::function<void(int set)>;

/// Times operations, and holds them against the GPU's ceilings, which it measures first.
class Bench {
 public:
  Bench(Device& gpu, Shapes sizes, const std::string& filter);

  bool wants(const std::string& name) const { return std::regex_search(name, filter_); }
  /// How many sets of data of this size a call should cycle through.
  int sets_for(double bytes) const;

  /// The microseconds of a call: the median of several batches, in which every set of data comes up alike.
  double time(int sets, const Call& call) const;
  double time_baseline(int sets, const Call& call);
  void report(const std::string& name, Work work, double microseconds, const std::string& remark = "") const;

  Device& device;
  const Shapes shapes;
  Baseline baseline;

 private:
  double time_batches(int sets, const Call& call, const std::function<void()>& finish) const;
  void measure_ceilings();

  std::regex filter_;
  Work per_microsecond_;
};

void time_matmuls(Bench& bench);
void time_hyper_connections(Bench& bench);
void time_attention(Bench& bench);
void time_experts(Bench& bench);

}  // namespace cleave::gpu_bench
