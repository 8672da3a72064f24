#pragma once

#include "server/fields.hpp"

namespace cleave::server {

/// Goes through the fields that other servers document and Cleave does not act on. Throws if the request asks
/// for one that would change the reply; the others count as read.
void refuse_unimplemented(Fields& fields);

}  // namespace cleave::server
