#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The machines that `cleave plan` plans for, and how `--machines` spells them.
namespace cleave::planning {

/// What a processor's kernels reach on one kind of weights.
struct Roofline {
  double bytes_per_second = 100e9;
  double teraflops = 2;

  bool operator==(const Roofline&) const = default;
};

/// All the cores of a machine with its RAM, or one GPU.
struct Processor {
  std::int64_t memory_bytes = 0;
  // The two differ as their weights' encodings do.
  Roofline attention, experts;
};

struct Machine {
  Processor cpu;
  int gpus = 0;
  Processor gpu;  // each of them
};

/// What links any two machines.
struct Network {
  double bytes_per_second = 10e9 / 8;  // of a machine, in each direction
  double round_trip_microseconds = 100;
  double send_microseconds = 10;  // of the sender's own time, for a message
};

/// Bytes in a second, from a size such as "100GB" or from bits such as "10Gbit".
double parse_bandwidth(std::string_view text);

/// Reads "64G", "4x64G" or "64G:tflops=1:gpu=24G". `usual` stands in for the CPU's figures that it lacks.
std::vector<Machine> parse_machines(std::string_view text, const Roofline& usual);

/// A machine with this CPU, as `parse_machines` reads it.
std::string spell_machine(const Processor& cpu);

}  // namespace cleave::planning
