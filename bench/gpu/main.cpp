// The operations of a DeepSeek-V4-Flash layer on a GPU, beside that GPU's own ceilings in the same run.
//
//   gpu_bench [--tiny] [REGEX]    times the operations whose names match; --tiny only shows that they run
//   gpu_bench --count             prints the number of GPUs
#include <cstdio>

#include "base/error.hpp"
#include "bench.hpp"
#include "cuda/backend.hpp"

namespace cleave::gpu_bench {
namespace {

void run(std::vector<std::string> words) {
  if (words == std::vector<std::string>{"--count"}) return fmt::print("{}\n", cuda::survey_gpus().size());
  const bool is_tiny = std::erase(words, "--tiny") > 0;
  const std::string filter = words.empty() ? "" : words.front();
  if (words.size() > 1 || filter.starts_with('-')) throw Error("usage: gpu_bench [--tiny] [REGEX] | --count");

  const std::unique_ptr<Device> gpu = cuda::open_gpu({.threads = usable_cores()});
  Bench bench(*gpu, is_tiny ? Shapes::tiny() : Shapes{}, filter);
  time_matmuls(bench);
  time_hyper_connections(bench);
  time_attention(bench);
  time_experts(bench);
}

}  // namespace
}  // namespace cleave::gpu_bench

int main(int argc, char** argv) {
  try {
    cleave::gpu_bench::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
    return 1;
  }
}
