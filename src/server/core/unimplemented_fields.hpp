#pragma once

#include <span>
#include <string_view>

#include "server/core/fields.hpp"

// A field that would change the reply is never ignored.
namespace cleave::core {

struct Unimplemented {
  std::string_view name;
  std::string_view no_op;  // the JSON of a value that asks for nothing
  std::string_view way_out = "leave it out";
};

/// Goes through the fields that other servers document and Cleave does not act on. Throws if the request asks
/// for one that would change the reply; the others count as read.
void refuse_unimplemented(Fields& fields);

/// The same for an API other than chat completions: adds that API's own lists, and the fields of a chat that
/// it lacks.
void refuse_unimplemented(Fields& fields, std::span<const Unimplemented> refused,
                          std::span<const std::string_view> without_effect);

}  // namespace cleave::core
