#pragma once

#include "protocol/settings.hpp"
#include "protocol/weight_messages.hpp"

namespace cleave::host {

/// Without its digests.
protocol::Outline read_outline(const protocol::ModelSource& model);

/// 32 hex digits that change whenever a weight file at the front end is written or replaced.
std::string weights_id_of(const protocol::Outline& outline);

/// Writes an outline into a subfolder of `folder` that is named after its contents, and returns the model's
/// path there. A file that is right already keeps its stamp. Throws if a name leads out of that subfolder.
std::filesystem::path write_outline(const protocol::Outline& outline, const std::filesystem::path& folder);

}  // namespace cleave::host
