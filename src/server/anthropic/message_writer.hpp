#pragma once

#include <memory>

#include "server/anthropic/request.hpp"
#include "server/core/adapter.hpp"

namespace cleave::anthropic {

/// Writes a message object, or the events from `message_start` to `message_stop`.
std::unique_ptr<core::ReplyWriter> make_writer(std::shared_ptr<const Request> request);

http::Response error_response(const core::ApiError& error);

}  // namespace cleave::anthropic
