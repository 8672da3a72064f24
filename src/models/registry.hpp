#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/config.hpp"
#include "models/model.hpp"

namespace cleave::models {

/// Throws for an unknown architecture, and for an option that changes the maths in a way that we lack.
/// With `speculation.loads_drafter`, it includes the drafter if the config has one.
std::unique_ptr<const Architecture> read_architecture(const Config& config,
                                                      const SpeculationOptions& speculation = {});

/// After `read_architecture`: the keys that mean nothing to us, nor to transformers for this family.
std::vector<std::string> unknown_keys(const Config& config);

}  // namespace cleave::models
