// The most that this machine reads and multiplies on all usable cores, with the instruction set that Cleave
// chooses. Prints one JSON object. A multiplication and an addition count as two operations.

#include <algorithm>
#include <cstring>
#include <map>

#include <nlohmann/json.hpp>

#include "base/byte_size.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/mapping.hpp"
#include "base/thread_pool.hpp"
#include "base/timing.hpp"
#include "cpu/instruction_sets.hpp"
#include "limit_probes.hpp"

namespace cleave {

// NOLINTBEGIN(readability-identifier-naming): constexpr where they are defined
// clang-format off
namespace cpu::portable { extern const LimitProbes kProbes; }
namespace cpu::avx2 { extern const LimitProbes kProbes; }
namespace cpu::avxvnni { extern const LimitProbes kProbes; }
namespace cpu::avx512 { extern const LimitProbes kProbes; }
namespace cpu::avx512bf16 { extern const LimitProbes kProbes; }
namespace cpu::neondot { extern const LimitProbes kProbes; }
// clang-format on
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr int kRounds = 7;

const LimitProbes& probes_for(std::string_view instruction_set) {
  const std::map<std::string_view, const LimitProbes*> probes = {
      {"portable", &cpu::portable::kProbes},
#if defined(__x86_64__)
      {"avx2", &cpu::avx2::kProbes},         {"avxvnni", &cpu::avxvnni::kProbes},
      {"avx512", &cpu::avx512::kProbes},     {"avx512bf16", &cpu::avx512bf16::kProbes},
#elif defined(__aarch64__)
      {"neondot", &cpu::neondot::kProbes},
#endif
  };
  return *probes.at(instruction_set);
}

struct Way {
  int streams;  // for each thread
  bool prefetches;
};

/// In the way that suits the machine best.
double read_bytes_per_second(const LimitProbes& probes, ThreadPool& pool) {
  constexpr std::int64_t kTaskBytes = 16 * kMiB;
  const int tasks = std::max(128, 8 * pool.size());  // far more than any cache holds
  const Mapping memory = map_private(tasks * kTaskBytes);
  pool.run(tasks, [&](int task, int) { std::memset(memory.get() + task * kTaskBytes, 1, kTaskBytes); });
  double best = 0;
  for (const Way way : {Way{1, false}, {4, false}, {8, false}, {1, true}, {4, true}, {8, true}}) {
    const double microseconds = median_microseconds(kRounds, [&] {
      pool.run(tasks, [&](int task, int) {
        probes.read(memory.get() + task * kTaskBytes, kTaskBytes, way.streams, way.prefetches);
      });
    });
    best = std::max(best, 1e6 * tasks * kTaskBytes / microseconds);
  }
  return best;
}

double operations_per_second(double (*probe)(int), ThreadPool& pool) {
  constexpr int kRoundsPerTask = 100'000;
  const int tasks = 128 * pool.size();
  const double microseconds =
      median_microseconds(kRounds, [&] { pool.run(tasks, [&](int, int) { probe(kRoundsPerTask); }); });
  return 1e6 * tasks * probe(kRoundsPerTask) / microseconds;
}

}  // namespace
}  // namespace cleave

int main() try {
  using namespace cleave;
  const std::string_view isa = cpu::choose_instruction_set().name;
  const LimitProbes& probes = probes_for(isa);
  ThreadPool pool(usable_cores());
  const nlohmann::ordered_json report = {
      {"isa", isa},
      {"threads", pool.size()},
      {"read_bytes_per_second", read_bytes_per_second(probes, pool)},
      {"operations_per_second",
       {{"float32", operations_per_second(probes.float32, pool)},
        {"bfloat16", operations_per_second(probes.bfloat16, pool)},
        {"int8", operations_per_second(probes.int8, pool)},
        {"mxfp4", operations_per_second(probes.mxfp4, pool)}}},
  };
  fmt::print("{}\n", report.dump());
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
  return 1;
}
