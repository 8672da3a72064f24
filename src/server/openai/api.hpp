#pragma once

#include "server/core/service.hpp"

// OpenAI's API, with vLLM's routes for the tokenizer: its dialect, and the handlers of its routes.
namespace cleave::openai {

extern const core::Dialect kDialect;  // NOLINT(readability-identifier-naming): it is defined constexpr

void list_models(core::Service& service, const core::Call& call);
void describe_model(core::Service& service, const core::Call& call);
void complete_text(core::Service& service, const core::Call& call);
void complete_chat(core::Service& service, const core::Call& call);
void tokenize(core::Service& service, const core::Call& call);
void detokenize(core::Service& service, const core::Call& call);

}  // namespace cleave::openai
