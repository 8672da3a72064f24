#pragma once

#include <set>
#include <string>

#include "models/model.hpp"

namespace cleave::models {

/// Throws for a stored tensor that the model would run without. Such a tensor means maths that Cleave lacks,
/// whether or not config.json shows it. `opened` has the names that loading the whole model asked for.
void refuse_unread_tensors(const checkpoint::Checkpoint& checkpoint, const std::set<std::string>& opened,
                           const ModelShape& shape);

}  // namespace cleave::models
