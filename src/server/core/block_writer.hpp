#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "server/core/adapter.hpp"

namespace cleave::core {

/// The hexadecimal digits of a BlockWriter's nonce.
constexpr std::size_t kNonceDigits = 32;

/// A stretch of a reply that is all reasoning, all text, or one tool call.
struct Block {
  enum class Kind { reasoning, text, call };

  Kind kind = Kind::text;
  int index = 0;
  std::string tool;       // of a call
  std::string id_suffix;  // of a call; see reply::CallStyle
  std::string text;       // of a call, its arguments
  bool is_cut = false;    // by the token limit, or by a failure
};

/// The text of an object that has members, with `more` that are JSON text already, each after a comma.
std::string dump_with(const OrderedJson& object, std::string_view more);

/// Why a reply ended.
struct Ending {
  bool is_cut = false;  // by the token limit
  bool has_called = false;
  std::string_view stop_string;  // if one ended it
};

/// The writer for an API that gives one choice as a list of blocks, and streams it as named events in which
/// each block opens, grows and closes before the next. A reply has at least one block.
class BlockWriter : public ReplyWriter {
 public:
  void add_prompt_scores(int /*prompt*/, std::vector<ScoredToken> /*scores*/) final {}
  Events add_delta(int choice, ChoiceDelta delta, const Usage& of_choice) final;
  Events keep_alive(const Usage& so_far) final;
  std::int64_t held_bytes() const final { return held_bytes_; }
  http::Cord finish_whole(const Usage& total) final { return whole(total); }
  Events finish_stream(const Usage& total) final;
  Events fail_stream(const ApiError& error) final;

 protected:
  /// `fixed_bytes` is the size of what the response holds beside its blocks.
  BlockWriter(bool streams, std::int64_t fixed_bytes);

  const std::vector<Block>& blocks() const { return blocks_; }
  const Ending& ending() const { return ending_; }
  /// Random, for the ids of the response and its blocks.
  const std::string& nonce() const { return nonce_; }
  std::string id_of(const Block& block, std::string_view prefix) const;
  /// The id by which a result names the call.
  std::string call_id_of(const Block& call, std::string_view prefix) const {
    return id_of(call, prefix) + call.id_suffix;
  }
  /// Sends an event whose data is `members` after the `type`, and then `more` as for `dump_with`.
  void emit(std::string_view type, const OrderedJson& members, std::string_view more = {});

 private:
  virtual std::string whole(const Usage& total) = 0;

  // These are called only for a stream, and emit its events.
  virtual void on_start(const Usage& so_far) = 0;
  virtual void on_silence() = 0;
  virtual void on_open(const Block& block) = 0;
  virtual void on_piece(const Block& block, const std::string& piece) = 0;
  virtual void on_close(const Block& block) = 0;
  virtual void on_finish(const Usage& total) = 0;
  virtual void on_failure(const ApiError& error) = 0;

  void start(const Usage& so_far);
  void add_text(Block::Kind kind, const std::string& piece);
  void open(Block block);
  void grow(const std::string& piece);
  void close();

  bool streams_;
  std::int64_t held_bytes_;
  std::string nonce_;
  std::vector<Block> blocks_;
  Ending ending_;
  Events events_;
  bool has_started_ = false;
};

}  // namespace cleave::core
