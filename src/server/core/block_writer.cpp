#include "server/core/block_writer.hpp"

#include <span>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "server/core/sampling_fields.hpp"

namespace cleave::core {

std::string dump_with(const OrderedJson& object, std::string_view more) {
  std::string text = dump_json(object);
  text.insert(text.size() - 1, more);
  return text;
}

BlockWriter::BlockWriter(bool streams, std::int64_t fixed_bytes)
    : streams_(streams),
      held_bytes_(fixed_bytes),
      nonce_(fmt::format("{:016x}{:016x}", random_seed(), random_seed())) {}

ReplyWriter::Events BlockWriter::add_delta(int /*choice*/, ChoiceDelta delta, const Usage& of_choice) {
  start(of_choice);
  std::span calls(delta.reply.calls);
  // The end of an open call comes before any text that follows it.
  if (!calls.empty() && calls.front().name.empty()) {
    grow(calls.front().arguments);
    calls = calls.subspan(1);
  }
  add_text(Block::Kind::reasoning, delta.reply.reasoning);
  add_text(Block::Kind::text, delta.reply.content);
  for (reply::ToolCallDelta& call : calls) {
    open({.kind = Block::Kind::call, .tool = std::move(call.name), .id_suffix = std::move(call.id_suffix)});
    grow(call.arguments);
  }
  if (delta.finish != FinishReason::none) {
    ending_ = {delta.finish == FinishReason::length, delta.has_called, delta.stop_string};
    if (blocks_.empty()) open({.kind = Block::Kind::text});
    blocks_.back().is_cut = ending_.is_cut;
    close();
  }
  return std::exchange(events_, {});
}

// An event and not a comment, as some clients' idle timeouts count only events.
ReplyWriter::Events BlockWriter::keep_alive(const Usage& so_far) {
  start(so_far);
  if (events_.empty()) on_silence();
  return std::exchange(events_, {});
}

ReplyWriter::Events BlockWriter::finish_stream(const Usage& total) {
  on_finish(total);
  return std::exchange(events_, {});
}

ReplyWriter::Events BlockWriter::fail_stream(const ApiError& error) {
  if (!blocks_.empty()) blocks_.back().is_cut = true;
  on_failure(error);
  return std::exchange(events_, {});
}

std::string BlockWriter::id_of(const Block& block, std::string_view prefix) const {
  return fmt::format("{}_{}{}", prefix, nonce_, block.index);
}

void BlockWriter::emit(std::string_view type, const OrderedJson& members, std::string_view more) {
  OrderedJson data = {{"type", type}};
  data.update(members);
  events_.emplace_back(fmt::format("event: {}\ndata: {}\n\n", type, dump_with(data, more)));
}

void BlockWriter::start(const Usage& so_far) {
  if (streams_ && !std::exchange(has_started_, true)) on_start(so_far);
}

void BlockWriter::add_text(Block::Kind kind, const std::string& piece) {
  if (piece.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != kind) open({.kind = kind});
  grow(piece);
}

void BlockWriter::open(Block block) {
  constexpr std::int64_t kBytesAroundBlock = 200;  // its type, ids and status
  if (!blocks_.empty()) close();
  held_bytes_ += kBytesAroundBlock + std::ssize(block.tool);
  block.index = static_cast<int>(blocks_.size());
  blocks_.push_back(std::move(block));
  if (streams_) on_open(blocks_.back());
}

void BlockWriter::grow(const std::string& piece) {
  if (piece.empty()) return;
  held_bytes_ += std::ssize(escape_json(piece));
  blocks_.back().text += piece;
  if (streams_) on_piece(blocks_.back(), piece);
}

void BlockWriter::close() {
  if (streams_) on_close(blocks_.back());
}

}  // namespace cleave::core
