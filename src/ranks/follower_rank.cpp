#include "ranks/follower_rank.hpp"

namespace cleave::ranks {

void FollowerRank::receive_plan_size() {
  plan_words_.clear();
  runner_.peers().broadcast({&plan_bytes_, 1});
}

bool FollowerRank::work() {
  const bool was_running = runner_.is_running();
  const bool progressed = runner_.advance();
  if (runner_.is_running() || !runner_.peers().is_idle()) return progressed;
  if (was_running) {
    receive_plan_size();
  } else if (plan_words_.empty()) {
    if (plan_bytes_ < 1) throw Error("the first rank of the replica sent a plan of {} bytes", plan_bytes_);
    plan_words_.resize(ceil_div<std::size_t>(plan_bytes_, sizeof(int)));
    runner_.peers().broadcast(plan_words_);
  } else {
    const std::string_view message(reinterpret_cast<const char*>(plan_words_.data()), plan_bytes_);
    runner_.start(protocol::decode_step_plan(
        message, runner_.shape().vocab_size,
        {cache_size().pages, runner_.shape().cache.page_tokens, cache_size().state_slots}));
  }
  return true;
}

}  // namespace cleave::ranks
