#pragma once

#include <cstdint>

namespace cleave {

using TokenId = std::int32_t;

}  // namespace cleave
