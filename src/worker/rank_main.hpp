#pragma once

#include "base/file_descriptor.hpp"
#include "worker/rank_hardware.hpp"

namespace cleave::worker {

/// The main function of a rank process: it gets its assignment over `link`, loads, and serves until the front
/// end goes. It returns only after a failure, which it has sent to the front end to report.
void run_rank(FileDescriptor link, const FileDescriptor& death_watch_file,
              const HardwareFactory& open_hardware);

}  // namespace cleave::worker
