#pragma once

#include "checkpoint/hub/cached_repo.hpp"
#include "checkpoint/hub/remote_repo.hpp"
#include "checkpoint/hub/retry.hpp"

namespace cleave::hub {

/// Fetches the header of a GGUF file by ranges, checks it, and keeps it under `cached.headers`. That is
/// enough to plan with, and to refuse a model before its download.
void fetch_gguf_header(RemoteRepo& remote, const CachedRepo& cached, const RemoteFile& file,
                       RetryBudget retry_budget);

}  // namespace cleave::hub
