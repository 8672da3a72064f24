#pragma once

#include <memory>

#include "server/core/adapter.hpp"
#include "server/openai/request.hpp"

namespace cleave::openai {

/// Writes a completion object, or its chunks and then [DONE].
std::unique_ptr<core::ReplyWriter> make_writer(std::shared_ptr<const Request> request);

http::Response error_response(const core::ApiError& error);

}  // namespace cleave::openai
