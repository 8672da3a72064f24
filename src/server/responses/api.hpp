#pragma once

#include "server/core/service.hpp"

// OpenAI's Responses API: the handlers of its routes. Its keys and errors are in openai::kDialect.
namespace cleave::responses {

void create_response(core::Service& service, const core::Call& call);
void count_tokens(core::Service& service, const core::Call& call);
void get_response(core::Service& service, const core::Call& call);
void delete_response(core::Service& service, const core::Call& call);

}  // namespace cleave::responses
