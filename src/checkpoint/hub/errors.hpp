#pragma once

#include <chrono>
#include <optional>

#include "base/error.hpp"

namespace cleave::hub {

/// The hub gave no usable answer, or offline mode forbids asking it.
struct Unreachable : Error {
  using Error::Error;
};

/// A transient failure, which is worth a retry.
struct TransientError : Unreachable {
  using Unreachable::Unreachable;

  std::optional<std::chrono::seconds> asked_wait;  // the wait that a rate limit asks for
};

/// The hub answered that the repository does not exist, or is private or gated.
struct Refused : Error {
  using Error::Error;
};

/// A 404 without X-Error-Code. A proxy or mirror may have sent it, so the file may still exist.
struct NotFound : Refused {
  using Refused::Refused;
};

}  // namespace cleave::hub
