#include "ranks/step_plan.hpp"

#include <utility>

#include "base/error.hpp"

namespace cleave {
namespace {

struct Writer {
  std::vector<int> words;

  void operator()(int word) { words.push_back(word); }
  void operator()(const std::optional<int>& word) { words.push_back(word.value_or(-1)); }
  void length_of(const auto& list) { words.push_back(static_cast<int>(list.size())); }
};

struct Reader {
  std::span<const int> words;

  int next() {
    expect(!words.empty(), "a whole plan");
    return std::exchange(words, words.subspan(1)).front();
  }
  void operator()(int& word) { word = next(); }
  void operator()(std::optional<int>& word) {
    if (const int value = next(); value >= 0) word = value;
  }
  void length_of(auto& list) { list.resize(next()); }
};

/// One walk for both directions, so that they cannot disagree.
void transcribe(auto& io, auto& plan) {
  const auto each = [&](auto& list) -> auto& {
    io.length_of(list);
    return list;
  };
  for (auto& stage : each(plan.stages)) {
    for (auto& piece : each(stage)) {
      for (auto& token : each(piece.tokens)) io(token);
      io(piece.first_position);
      io(piece.outputs);
      for (auto& page : each(piece.lease.pages)) io(page);
      io(piece.lease.tail);
      io(piece.lease.resumes_from);
      for (auto& snapshot : each(piece.lease.snapshots)) {
        io(snapshot.position);
        io(snapshot.from);
        io(snapshot.to);
      }
    }
  }
}

}  // namespace

std::vector<int> encode(const StepPlan& plan) {
  Writer writer;
  transcribe(writer, plan);
  return std::move(writer.words);
}

StepPlan decode_step_plan(std::span<const int> words) {
  Reader reader{words};
  StepPlan plan;
  transcribe(reader, plan);
  return plan;
}

}  // namespace cleave
