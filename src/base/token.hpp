#pragma once

#include <cstdint>

namespace cleave::inline base {

using TokenId = std::int32_t;

}  // namespace cleave::inline base
