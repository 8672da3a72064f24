#include "ranks/step_plan.hpp"

#include <utility>

#include "base/error.hpp"

namespace cleave::ranks {
namespace {

void require(bool holds) {
  if (!holds) throw Error("the first rank of the replica sent a malformed plan");
}

struct Writer {
  std::vector<int> words;

  void operator()(int word) { words.push_back(word); }
  void operator()(const std::optional<int>& word) { words.push_back(word.value_or(-1)); }
  void length_of(const auto& list) { words.push_back(static_cast<int>(list.size())); }
};

struct Reader {
  std::span<const int> words;

  int next() {
    require(!words.empty());
    return std::exchange(words, words.subspan(1)).front();
  }
  void operator()(int& word) { word = next(); }
  void operator()(std::optional<int>& word) {
    if (const int value = next(); value >= 0) word = value;
  }
  void length_of(auto& list) {
    const int length = next();
    require(length >= 0 && length <= std::ssize(words));
    list.resize(length);
  }
};

/// One walk for both directions, so that they cannot disagree.
void transcribe(auto& io, auto& plan) {
  const auto each = [&](auto& list) -> auto& {
    io.length_of(list);
    return list;
  };
  for (auto& ubatch : each(plan.ubatches)) {
    for (auto& piece : each(ubatch)) {
      for (auto& token : each(piece.tokens)) io(token);
      io(piece.first_position);
      io(piece.outputs);
      for (auto& page : each(piece.blocks.pages)) io(page);
      io(piece.blocks.state_slot);
      io(piece.blocks.resumes_from);
      for (auto& snapshot : each(piece.blocks.snapshots)) {
        io(snapshot.position);
        io(snapshot.from);
        io(snapshot.to);
      }
    }
  }
}

void check(const StepPlan::Piece& piece, int vocab_size, const cache::CacheCapacity& cache) {
  const auto require_below = [](int number, int end) { require(number >= 0 && number < end); };
  const cache::SequenceBlocks& blocks = piece.blocks;
  const std::int64_t end_position = piece.first_position + std::ssize(piece.tokens);
  require(!piece.tokens.empty() && piece.first_position >= 0 &&
          end_position <= std::ssize(blocks.pages) * cache.page_tokens);
  require(piece.outputs >= 0 && piece.outputs <= std::ssize(piece.tokens));
  require(blocks.state_slot.has_value() == (cache.state_slots > 0));
  for (const TokenId token : piece.tokens) require_below(token, vocab_size);
  for (const int page : blocks.pages) require_below(page, cache.pages);
  for (const std::optional<int>& state_slot : {blocks.state_slot, blocks.resumes_from}) {
    if (state_slot) require_below(*state_slot, cache.state_slots);
  }
  for (const cache::StateSnapshot& snapshot : blocks.snapshots) {
    require_below(snapshot.from, cache.state_slots);
    require_below(snapshot.to, cache.state_slots);
  }
}

}  // namespace

std::vector<int> encode(const StepPlan& plan) {
  Writer writer;
  transcribe(writer, plan);
  return std::move(writer.words);
}

StepPlan decode_step_plan(std::span<const int> words, int vocab_size, const cache::CacheCapacity& cache) {
  Reader reader{words};
  StepPlan plan;
  transcribe(reader, plan);
  require(reader.words.empty() && !plan.ubatches.empty());
  for (const std::vector<StepPlan::Piece>& ubatch : plan.ubatches) {
    require(!ubatch.empty());
    for (const StepPlan::Piece& piece : ubatch) check(piece, vocab_size, cache);
  }
  return plan;
}

}  // namespace cleave::ranks
