#include "server/responses/response_writer.hpp"

#include <ctime>
#include <utility>

#include "server/core/block_writer.hpp"

namespace cleave::responses {
namespace {

using core::Block;
using core::Usage;

/// How the API spells one kind of output item.
struct ItemKind {
  std::string_view type;
  std::string_view id_prefix;
  std::string_view text_events;  // before ".delta" and ".done"
  std::string_view text_member;
  // A call has its text in the item. The others have a list of parts, here always of one.
  std::string_view part_type;
  std::string_view part_list;
  std::string_view part_events;  // before ".added" and ".done"
  std::string_view part_index;
};

constexpr ItemKind kMessage{"message",     "msg",     "output_text",  "text",
                            "output_text", "content", "content_part", "content_index"};
constexpr ItemKind kReasoning{"reasoning",      "rs",      "reasoning_text", "text",
                              "reasoning_text", "content", "content_part",   "content_index"};
constexpr ItemKind kSummary{"reasoning",    "rs",      "reasoning_summary_text", "text",
                            "summary_text", "summary", "reasoning_summary_part", "summary_index"};
constexpr ItemKind kFunctionCall{"function_call", "fc", "function_call_arguments", "arguments"};
constexpr ItemKind kCustomCall{"custom_tool_call", "ctc", "custom_tool_call_input", "input"};

OrderedJson usage_json(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

std::int64_t bytes_beside_output(const Request& request) {
  return std::ssize(request.settings) + (request.turn ? std::ssize(request.turn->input) : 0);
}

class ResponseWriter final : public core::BlockWriter {
 public:
  ResponseWriter(std::shared_ptr<const Request> request, core::ResponseStore& store)
      : BlockWriter(request->stream, bytes_beside_output(*request)),
        request_(std::move(request)),
        store_(store) {}

 private:
  std::string whole(const Usage& total) override { return finish(total); }

  void on_start(const Usage& /*so_far*/) override {
    emit_response("response.created", dump(empty_response("in_progress")));
    on_silence();
  }

  // A client may take it in place of the response that it has built, so it has the output so far.
  void on_silence() override {
    OrderedJson response = response_with_output("in_progress");
    if (!blocks().empty()) {
      OrderedJson& open_item = response["output"].back();
      if (&kind_of(blocks().back()) == &kCustomCall) open_item[kCustomCall.text_member] = "";
      open_item["status"] = "in_progress";
    }
    emit_response("response.in_progress", dump(response));
  }

  void on_open(const Block& block) override {
    const ItemKind& kind = kind_of(block);
    emit_numbered("response.output_item.added", {{"output_index", block.index}, {"item", empty_item(block)}});
    if (!kind.part_type.empty()) emit_within(block, kind.part_events, "added", "part", part_json(block));
  }

  void on_piece(const Block& block, const std::string& piece) override {
    const ItemKind& kind = kind_of(block);
    // A custom tool's input is known only once the arguments around it can be parsed.
    if (&kind != &kCustomCall) emit_within(block, kind.text_events, "delta", "delta", piece);
  }

  void on_close(const Block& block) override {
    const ItemKind& kind = kind_of(block);
    const std::string text = text_of(block);
    if (&kind == &kCustomCall) emit_within(block, kind.text_events, "delta", "delta", text);
    emit_within(block, kind.text_events, "done", kind.text_member, text);
    if (!kind.part_type.empty()) emit_within(block, kind.part_events, "done", "part", part_json(block));
    emit_numbered("response.output_item.done", {{"output_index", block.index}, {"item", item_json(block)}});
  }

  void on_finish(const Usage& total) override {
    emit_response(ending().is_cut ? "response.incomplete" : "response.completed", finish(total));
  }

  // As OpenAI does. Its SDK raises an error at the first event's `error`, and Codex reads only the second.
  void on_failure(const core::ApiError& error) override {
    const OrderedJson cause = {{"code", "server_error"}, {"message", error.what()}, {"type", "server_error"}};
    emit_numbered("error",
                  {{"code", cause["code"]}, {"message", error.what()}, {"param", nullptr}, {"error", cause}});
    OrderedJson response = response_with_output("failed");
    response["error"] = cause;
    emit_response("response.failed", dump(response));
  }

  void emit_numbered(std::string_view type, OrderedJson members, std::string_view more = {}) {
    members["sequence_number"] = sequence_number_++;
    emit(type, members, more);
  }

  void emit_response(std::string_view type, const std::string& response) {
    emit_numbered(type, {}, R"(,"response":)" + response);
  }

  std::string dump(const OrderedJson& response) const {
    return core::dump_with(response, request_->settings);
  }

  /// An event about the text or the part of an item.
  void emit_within(const Block& block, std::string_view subject, std::string_view step,
                   std::string_view member, OrderedJson value) {
    const ItemKind& kind = kind_of(block);
    OrderedJson members = {{"item_id", id_of(block, kind.id_prefix)}, {"output_index", block.index}};
    if (!kind.part_type.empty()) members[kind.part_index] = 0;
    members[member] = std::move(value);
    if (subject == kMessage.text_events) members["logprobs"] = OrderedJson::array();
    emit_numbered(fmt::format("response.{}.{}", subject, step), std::move(members));
  }

  /// A model may also call a tool that nobody declared.
  ClientTool tool_of(const Block& call) const {
    const auto found = request_->tools.find(call.tool);
    return found == request_->tools.end() ? ClientTool{call.tool} : found->second;
  }

  const ItemKind& kind_of(const Block& block) const {
    if (block.kind == Block::Kind::text) return kMessage;
    if (block.kind == Block::Kind::reasoning) return request_->summarizes ? kSummary : kReasoning;
    return tool_of(block).is_custom ? kCustomCall : kFunctionCall;
  }

  std::string text_of(const Block& block) const {
    return &kind_of(block) == &kCustomCall ? custom_input(block.text) : block.text;
  }

  OrderedJson part_json(const Block& block) const {
    OrderedJson part = {{"type", kind_of(block).part_type}, {"text", block.text}};
    if (block.kind == Block::Kind::text) part["annotations"] = OrderedJson::array();
    return part;
  }

  OrderedJson empty_item(const Block& block) const {
    const ItemKind& kind = kind_of(block);
    OrderedJson item = {{"type", kind.type}, {"id", id_of(block, kind.id_prefix)}, {"status", "in_progress"}};
    if (block.kind == Block::Kind::text) item["role"] = "assistant";
    if (block.kind == Block::Kind::reasoning) item["summary"] = OrderedJson::array();
    if (block.kind != Block::Kind::call) {
      item[kind.part_list] = OrderedJson::array();
      return item;
    }
    const ClientTool tool = tool_of(block);
    item.update({{"call_id", call_id_of(block, "call")}, {"name", tool.name}, {kind.text_member, ""}});
    if (tool.name_space) item["namespace"] = *tool.name_space;
    return item;
  }

  OrderedJson item_json(const Block& block) const {
    const ItemKind& kind = kind_of(block);
    OrderedJson item = empty_item(block);
    item["status"] = block.is_cut ? "incomplete" : "completed";
    if (block.kind == Block::Kind::call) {
      item[kind.text_member] = text_of(block);
    } else {
      item[kind.part_list].push_back(part_json(block));
    }
    if (block.kind == Block::Kind::reasoning && request_->has_reasoning_token)
      item["encrypted_content"] = core::reasoning_token(block.text);
    return item;
  }

  OrderedJson empty_response(std::string_view status) const {
    return {{"id", id_},
            {"object", "response"},
            {"created_at", created_},
            {"status", status},
            {"error", nullptr},
            {"incomplete_details", nullptr},
            {"model", request_->model->name},
            {"output", OrderedJson::array()},
            {"usage", nullptr}};
  }

  OrderedJson response_with_output(std::string_view status) const {
    OrderedJson response = empty_response(status);
    for (const Block& block : blocks()) response["output"].push_back(item_json(block));
    return response;
  }

  /// The final response, which it also stores.
  std::string finish(const Usage& total) const {
    OrderedJson response = response_with_output(ending().is_cut ? "incomplete" : "completed");
    if (ending().is_cut) response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response["usage"] = usage_json(total);
    std::string body = dump(response);
    if (std::optional<core::StoredResponse> turn = request_->turn) {
      turn->id = id_;
      for (const OrderedJson& item : response["output"]) turn->output.push_back(dump_json(item));
      turn->body = body;
      store_.add(request_->client, std::move(*turn));
    }
    return body;
  }

  std::shared_ptr<const Request> request_;
  core::ResponseStore& store_;
  std::string id_ = std::string(kResponseIdPrefix) + nonce();
  std::int64_t created_ = std::time(nullptr);
  std::int64_t sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<core::ReplyWriter> make_writer(std::shared_ptr<const Request> request,
                                               core::ResponseStore& store) {
  return std::make_unique<ResponseWriter>(std::move(request), store);
}

}  // namespace cleave::responses
