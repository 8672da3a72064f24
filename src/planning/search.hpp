#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "planning/fit.hpp"
#include "planning/speed.hpp"

namespace cleave::planning {

/// Whose decode a layout is chosen for.
enum class Favour { one_stream, many_streams };

/// The input of `cleave plan`.
struct Question {
  /// Its sequences are those of each replica that the flags ask for. Any further replicas divide them.
  Workload workload;
  Roofline usual_cpu;
  Network network;
  /// The first has the front end. Without any, the layout is the flags' and every rank has a machine to
  /// itself.
  std::vector<Machine> machines;
  Favour favour = Favour::one_stream;
  // What the flags have fixed, so that it is not searched.
  bool fixes_replicas = false;
  bool fixes_shards = false;
  bool fixes_devices = false;

  bool has_gpus() const { return std::ranges::any_of(machines, &Machine::gpus); }
  Favour other_favour() const {
    return favour == Favour::one_stream ? Favour::many_streams : Favour::one_stream;
  }
};

/// What each of so many replicas serves, within what the model and the batching flags allow.
Workload workload_for(const ModelSizes& model, const Question& question, int replicas);

Step decode_step(const Fit& fit, Favour favour);

/// The fastest layout that fits the machines, or else the one that comes nearest. `models` has the sizes on
/// each choice of devices.
Fit search_layouts(std::span<const std::shared_ptr<const ModelSizes>> models, const Question& question);

}  // namespace cleave::planning
