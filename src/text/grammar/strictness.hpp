#pragma once

namespace cleave::grammar {

/// What becomes of a keyword that cannot be enforced: it is refused, or else passed over.
enum class Strictness { strict, lenient };

}  // namespace cleave::grammar
