#pragma once

namespace cleave::grammar {

/// What becomes of a schema keyword that cannot be enforced.
enum class Strictness {
  strict,      // it is an error
  lenient,     // it is ignored
  types_only,  // it is ignored, and so are `pattern` and `format`, which are slow to compile
};

}  // namespace cleave::grammar
