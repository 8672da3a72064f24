#include "ranks/follower_rank.hpp"

namespace cleave::ranks {

void FollowerRank::await_length() {
  words_.clear();
  runner_.peers().broadcast({&length_, 1});
}

bool FollowerRank::work() {
  const bool was_running = runner_.is_running();
  const bool moved = runner_.advance();
  if (runner_.is_running() || !runner_.peers().is_idle()) return moved;
  if (was_running) {
    await_length();
  } else if (words_.empty()) {
    if (length_ < 1) throw Error("the first rank of the replica sent a plan of {} words", length_);
    words_.resize(length_);
    runner_.peers().broadcast(words_);
  } else {
    runner_.start(
        decode_step_plan(words_, runner_.shape().vocab_size,
                         {cache_size().pages, runner_.shape().cache.page_tokens, cache_size().state_slots}));
  }
  return true;
}

}  // namespace cleave::ranks
