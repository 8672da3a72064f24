#include "server/anthropic/message_writer.hpp"

#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/core/block_writer.hpp"
#include "text/chat/client_json.hpp"

namespace cleave::anthropic {
namespace {

using core::Block;
using core::Usage;

const char* error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 500: return "api_error";
    case 503: return "overloaded_error";
    default: return "invalid_request_error";
  }
}

OrderedJson error_json(const core::ApiError& error) {
  std::string message = error.what();
  // Clients match these words, and shorten their conversation by the difference.
  if (const auto& overflow = error.overflow) {
    message = fmt::format("prompt is too long: {} tokens > {} maximum; {}", overflow->prompt_tokens,
                          overflow->max_prompt_tokens, message);
  }
  OrderedJson cause = {{"type", error_type(error.status)}, {"message", std::move(message)}};
  // The SDK's tool runner tries a thread first, and on this code sends the whole conversation instead.
  if (error.param == "thread") cause["details"] = {{"error_code", "thread_unsupported_request"}};
  return {{"error", std::move(cause)}};
}

/// Anthropic's three counts of input add up to the prompt. Writing the cache costs nothing extra here.
OrderedJson usage_json(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens}}}};
}

OrderedJson input_of(const Block& call) {
  std::optional<OrderedJson> input = chat::try_parse_client_json(call.text.empty() ? "{}" : call.text);
  return input && input->is_object() ? std::move(*input) : OrderedJson{{kInvalidJson, call.text}};
}

class MessageWriter final : public core::BlockWriter {
 public:
  explicit MessageWriter(std::shared_ptr<const Request> request)
      : BlockWriter(request->stream, /*fixed_bytes=*/0), request_(std::move(request)) {}

 private:
  std::string whole(const Usage& total) override {
    OrderedJson message = empty_message(total);
    for (const Block& block : blocks()) message["content"].push_back(block_json(block));
    message.update(stop_json(total));
    return dump_json(message);
  }

  void on_start(const Usage& so_far) override { emit("message_start", {{"message", empty_message(so_far)}}); }

  // Claude Code's timeout does not count pings, so a block whose text is held back gets an empty delta.
  void on_silence() override {
    if (blocks().empty() || !is_held_back(blocks().back())) return emit("ping", OrderedJson::object());
    emit_piece(blocks().back(), "");
  }

  void on_open(const Block& block) override {
    OrderedJson content = block_json(block);
    if (block.kind == Block::Kind::reasoning) content["signature"] = "";
    emit("content_block_start", {{"index", block.index}, {"content_block", std::move(content)}});
  }

  void on_piece(const Block& block, const std::string& piece) override {
    if (!is_held_back(block)) emit_piece(block, piece);
  }

  void on_close(const Block& block) override {
    if (block.kind == Block::Kind::reasoning)
      emit_delta(block, "signature_delta", "signature", signature(block));
    if (block.kind == Block::Kind::call && is_held_back(block)) emit_piece(block, dump_json(input_of(block)));
    emit("content_block_stop", {{"index", block.index}});
  }

  void on_finish(const Usage& total) override {
    emit("message_delta", {{"delta", stop_json(total)}, {"usage", usage_json(total)}});
    emit("message_stop", OrderedJson::object());
  }

  void on_failure(const core::ApiError& error) override { emit("error", error_json(error)); }

  void emit_delta(const Block& block, std::string_view type, std::string_view member,
                  const std::string& text) {
    emit("content_block_delta", {{"index", block.index}, {"delta", {{"type", type}, {member, text}}}});
  }

  void emit_piece(const Block& block, const std::string& piece) {
    switch (block.kind) {
      case Block::Kind::text: return emit_delta(block, "text_delta", "text", piece);
      case Block::Kind::reasoning: return emit_delta(block, "thinking_delta", "thinking", piece);
      case Block::Kind::call: return emit_delta(block, "input_json_delta", "partial_json", piece);
    }
  }

  // The SDKs raise an error at input that is not JSON, so by default it waits until it is complete.
  bool is_held_back(const Block& block) const {
    if (block.kind == Block::Kind::call) return !request_->eager_tools.contains(block.tool);
    return block.kind == Block::Kind::reasoning && request_->omits_thinking;
  }

  // Never empty, as some clients drop a block without a signature.
  std::string signature(const Block& block) const {
    return core::reasoning_token(request_->omits_thinking ? std::string_view(block.text) : "");
  }

  OrderedJson block_json(const Block& block) const {
    if (block.kind == Block::Kind::text) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Block::Kind::reasoning) {
      return {{"type", "thinking"},
              {"thinking", request_->omits_thinking ? "" : block.text},
              {"signature", signature(block)}};
    }
    return {{"type", "tool_use"},
            {"id", call_id_of(block, "toolu")},
            {"name", block.tool},
            {"input", input_of(block)}};
  }

  OrderedJson empty_message(const Usage& usage) const {
    return {{"id", "msg_" + nonce()},
            {"type", "message"},
            {"role", "assistant"},
            {"model", request_->model->name},
            {"content", OrderedJson::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", usage_json(usage)}};
  }

  OrderedJson stop_json(const Usage& total) const {
    const auto stop = [](const char* reason, const OrderedJson& sequence = nullptr) {
      return OrderedJson{{"stop_reason", reason}, {"stop_sequence", sequence}};
    };
    if (ending().is_cut) {
      return stop(total.completion_tokens < request_->max_tokens ? "model_context_window_exceeded"
                                                                 : "max_tokens");
    }
    if (ending().has_called) return stop("tool_use");
    return ending().stop_string.empty() ? stop("end_turn") : stop("stop_sequence", ending().stop_string);
  }

  std::shared_ptr<const Request> request_;
};

}  // namespace

std::unique_ptr<core::ReplyWriter> make_writer(std::shared_ptr<const Request> request) {
  return std::make_unique<MessageWriter>(std::move(request));
}

http::Response error_response(const core::ApiError& error) {
  OrderedJson body = {{"type", "error"}};
  body.update(error_json(error));
  return core::error_response(error, dump_json(body));
}

}  // namespace cleave::anthropic
