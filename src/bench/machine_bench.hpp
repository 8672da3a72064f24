#pragma once

#include "planning/hardware.hpp"
#include "protocol/settings.hpp"

namespace cleave::bench {

/// Times the CPU's kernels on random weights of the shapes and encodings that `config` implies. It takes
/// about four seconds.
planning::Processor measure_processor(const checkpoint::Config& config, protocol::Settings settings,
                                      int threads);

}  // namespace cleave::bench
