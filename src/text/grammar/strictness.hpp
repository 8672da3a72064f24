#pragma once

namespace cleave::grammar {

/// Whether a schema keyword that cannot be enforced is an error (strict) or is ignored (lenient).
enum class Strictness { strict, lenient };

}  // namespace cleave::grammar
