#include "ranks/follower_rank.hpp"

namespace cleave::ranks {

void FollowerRank::receive_turn_size() {
  turn_words_.clear();
  runner_.peers().broadcast({&turn_bytes_, 1});
}

bool FollowerRank::work() {
  if (runner_.is_in_turn()) {
    const bool progressed = runner_.advance();
    if (!runner_.is_in_turn()) receive_turn_size();
    return progressed;
  }
  // Between turns it advances transfers, but looks for the next turn first, as that may be a decode step.
  const bool has_moved = runner_.peers().advance();
  if (!runner_.peers().is_idle()) return has_moved || runner_.advance();
  if (turn_words_.empty()) {
    if (turn_bytes_ < 1) throw Error("the first rank of the replica sent a turn of {} bytes", turn_bytes_);
    turn_words_.resize(ceil_div<std::size_t>(turn_bytes_, sizeof(int)));
    runner_.peers().broadcast(turn_words_);
  } else {
    const std::string_view message(reinterpret_cast<const char*>(turn_words_.data()), turn_bytes_);
    runner_.begin(protocol::decode_turn(message, runner_.shape().vocab_size, runner_.cache_capacity()));
    if (!runner_.is_in_turn()) receive_turn_size();
  }
  return true;
}

}  // namespace cleave::ranks
