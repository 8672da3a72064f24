#include "ranks/follower_rank.hpp"

namespace cleave {

void FollowerRank::await_length() {
  words_.clear();
  runner_.peers().broadcast({&length_, 1});
}

bool FollowerRank::step() {
  const bool was_running = runner_.is_running();
  const bool moved = runner_.advance();
  if (runner_.is_running() || !runner_.peers().is_idle()) return moved;
  if (was_running) {
    await_length();
  } else if (words_.empty()) {
    words_.resize(length_);
    runner_.peers().broadcast(words_);
  } else {
    runner_.start(decode_step_plan(words_));
  }
  return true;
}

}  // namespace cleave
