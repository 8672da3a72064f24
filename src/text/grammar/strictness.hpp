#pragma once

namespace cleave::grammar {

/// What becomes of a schema keyword that cannot be enforced.
enum class Strictness {
  strict,       // it is an error
  well_formed,  // it is ignored, but a keyword with a malformed value is an error
  lenient,      // both are ignored
  types_only,   // so are `pattern` and `format`, which are slow to compile
};

/// The white space in JSON.
enum class Spacing {
  free,
  tojson,  // one space after each colon and comma, so that a template writes the same text again
};

}  // namespace cleave::grammar
