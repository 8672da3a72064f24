#pragma once

#include "protocol/settings.hpp"

namespace cleave::host {

/// Opens a model whose Supply is the hub. It downloads a shard when one of its tensors is first needed.
std::unique_ptr<checkpoint::Checkpoint> open_from_hub(const protocol::ModelSource& model,
                                                      const std::string& name,
                                                      const checkpoint::Config& config);

}  // namespace cleave::host
