#pragma once

#include "server/core/service.hpp"

// Anthropic's Messages API: its dialect, and the handlers of its routes.
namespace cleave::anthropic {

extern const core::Dialect kDialect;  // NOLINT(readability-identifier-naming): it is defined constexpr

void create_message(core::Service& service, const core::Call& call);
void count_tokens(core::Service& service, const core::Call& call);
void list_models(core::Service& service, const core::Call& call);
void describe_model(core::Service& service, const core::Call& call);

}  // namespace cleave::anthropic
