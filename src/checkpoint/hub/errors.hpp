#pragma once

#include <chrono>
#include <optional>

#include "base/error.hpp"

namespace cleave::hub {

/// The hub gave no usable answer, or may not be asked.
struct Unreachable : Error {
  using Error::Error;
};

/// The kind of Unreachable that another try may cure.
struct Interrupted : Unreachable {
  using Unreachable::Unreachable;

  /// Set by a rate limit.
  std::optional<std::chrono::seconds> asked_wait;
};

/// The hub answered that the model does not exist, or is not for this user.
struct Refused : Error {
  using Error::Error;
};

/// A 404 that gives no reason. A proxy or a mirror may have made it up, so it proves nothing about a file.
struct NotFound : Refused {
  using Refused::Refused;
};

}  // namespace cleave::hub
