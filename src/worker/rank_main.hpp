#pragma once

#include "base/file_descriptor.hpp"
#include "worker/rank_hardware.hpp"

namespace cleave::worker {

/// The life of a rank's process: learn its role over `link`, load, and serve until the front end goes.
/// Returns only after a failure, which it has left to the front end to report. `death_token` is of a
/// DeathWatch.
void run_rank(FileDescriptor link, const FileDescriptor& death_token, const HardwareFactory& open_hardware);

}  // namespace cleave::worker
