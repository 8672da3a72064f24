#include "server/core/unimplemented_fields.hpp"

#include "server/core/api_error.hpp"

namespace cleave::core {
namespace {

constexpr Unimplemented kUnimplemented[] = {
    // OpenAI's
    {"functions"},
    {"function_call", R"("none")"},
    {"suffix"},
    {"modalities", R"(["text"])"},
    {"audio"},
    {"web_search_options"},
    {"moderation"},
    // vLLM's
    {"use_beam_search"},
    {"guided_regex"},
    {"guided_grammar"},
    {"guided_whitespace_pattern"},
    {"structural_tag"},
    {"allowed_token_ids"},
    {"bad_words"},
    {"prompt_logprobs"},
    {"logprob_token_ids"},
    {"prompt_embeds"},
    {"truncate_prompt_tokens"},
    {"chat_template"},
    {"logits_processors"},
    {"thinking_token_budget", "-1"},
    {"watermarking"},
    {"return_prompt_text"},
    {"return_token_strs"},
    {"kv_transfer_params"},
    {"ec_transfer_params"},
    {"vllm_xargs"},
    // Qwen's
    {"thinking_budget", "-1"},
    {"preserve_thinking"},
    {"max_input_tokens"},
    {"enable_search"},
    {"enable_code_interpreter"},
    {"translation_options"},
    {"skill"},
    // OpenRouter's
    {"top_a", "0"},
    {"plugins"},
    {"preset"},
};

constexpr std::string_view kUnimplementedInStructuredOutputs[] = {
    "disable_any_whitespace", "disable_additional_properties", "whitespace_pattern"};

/// These label or route a request, hint at a style, or tune a feature that is refused when it is asked for.
constexpr std::string_view kWithoutEffect[] = {
    // OpenAI's
    "user", "metadata", "safety_identifier", "service_tier", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "store", "verbosity",
    // vLLM's
    "priority", "request_id", "session_id", "stream_interval", "length_penalty", "truncation_side",
    "spaces_between_special_tokens", "guided_decoding_backend", "mm_processor_kwargs", "media_io_kwargs",
    // Qwen's
    "search_options", "tool_stream", "vl_high_resolution_images",
    // OpenRouter's
    "provider", "models", "route", "cache_control", "trace", "debug",
    "transforms"};  // these cut only a prompt that does not fit, and that is refused

constexpr std::string_view kUseChat = "only /v1/chat/completions has it";
constexpr Unimplemented kOnlyInChat[] = {
    {"n", "1", kUseChat},
    {"best_of", "1"},
    {"echo"},
    {"add_special_tokens", {}, kUseChat},
    {"return_token_ids", {}, kUseChat},
    {"logprobs", {}, kUseChat},
    {"top_logprobs", "0", kUseChat},
    {"documents", {}, kUseChat},
    {"continue_final_message", {}, kUseChat},
    {"structured_outputs", {}, kUseChat},
    {"guided_json", {}, kUseChat},
    {"guided_choice", {}, kUseChat},
};

void refuse_each(Fields& fields, std::span<const Unimplemented> refused) {
  for (const auto& [name, no_op, way_out] : refused) {
    if (fields.asks_for(name, no_op)) throw unimplemented(name, way_out);
  }
}

}  // namespace

void refuse_unimplemented(Fields& fields) {
  refuse_each(fields, kUnimplemented);
  auto detection = fields.object("repetition_detection");
  if (detection && detection->asks_for("max_pattern_size", "0")) throw unimplemented("repetition_detection");
  auto outputs = fields.object("structured_outputs");
  for (const std::string_view name : kUnimplementedInStructuredOutputs) {
    if (outputs && outputs->asks_for(name)) throw unimplemented(outputs->path_of(name));
  }
  for (const std::string_view name : kWithoutEffect) fields.find(name);
}

void refuse_unimplemented(Fields& fields, std::span<const Unimplemented> refused,
                          std::span<const std::string_view> without_effect) {
  refuse_each(fields, refused);
  refuse_each(fields, kOnlyInChat);
  for (const std::string_view name : {"add_generation_prompt", "include_reasoning"}) {
    if (!fields.boolean(name).value_or(true)) throw unimplemented(name, kUseChat);
  }
  refuse_unimplemented(fields);
  for (const std::string_view name : without_effect) fields.find(name);
}

}  // namespace cleave::core
