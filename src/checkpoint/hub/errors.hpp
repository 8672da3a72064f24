#pragma once

#include "base/error.hpp"

namespace cleave::hub {

/// The hub gave no usable answer, or may not be asked.
struct Unreachable : Error {
  using Error::Error;
};

/// The kind of Unreachable that another try may cure.
struct Interrupted : Unreachable {
  using Unreachable::Unreachable;
};

/// The hub answered that the model does not exist, or is not for this user.
struct Refused : Error {
  using Error::Error;
};

}  // namespace cleave::hub
