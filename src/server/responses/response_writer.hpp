#pragma once

#include <memory>

#include "server/core/adapter.hpp"
#include "server/responses/request.hpp"

namespace cleave::responses {

/// Writes a response object, or the events from `response.created` to its end. If the request says so, the
/// response is in `store` before its client has it.
std::unique_ptr<core::ReplyWriter> make_writer(std::shared_ptr<const Request> request,
                                               core::ResponseStore& store);

}  // namespace cleave::responses
