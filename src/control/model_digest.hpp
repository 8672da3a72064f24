#pragma once

#include <string>

#include "control/membership.hpp"
#include "control/weight_ledger.hpp"

namespace cleave::control {

/// The SHA-256 of a started cluster's ModelIdentity.
std::string model_digest(const Settings& settings, const WeightLedger& weights, const Membership& membership);

}  // namespace cleave::control
