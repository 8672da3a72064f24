#pragma once

#include <deque>
#include <map>
#include <set>
#include <utility>

#include "ranks/rank.hpp"

namespace cleave::simulation {

/// Each request's updates, joined into one.
using Replies = std::map<RequestId, GenerationUpdate>;

/// Hands one attention rank its commands, and throws if it hears of a request that the rank does not have.
class FakeFrontEnd final : public FrontEnd {
 public:
  explicit FakeFrontEnd(Replies& replies) : replies_(replies) {}

  void post(protocol::Command command) { commands_.push_back(std::move(command)); }

  std::optional<protocol::Command> receive() override {
    if (commands_.empty()) return std::nullopt;
    protocol::Command command = std::move(commands_.front());
    commands_.pop_front();
    if (const auto* submit = std::get_if<protocol::Submit>(&command)) open_.insert(submit->id);
    if (const auto* cancel = std::get_if<protocol::Cancel>(&command)) open_.erase(cancel->id);
    return command;
  }

  void send(const protocol::Report& report) override {
    for (const auto& [id, update] : std::get<protocol::Updates>(report).requests) {
      if (!open_.contains(id)) throw Error("request {} had an update after its end", id);
      GenerationUpdate& reply = replies_[id];
      reply.prompt.insert(reply.prompt.end(), update.prompt.begin(), update.prompt.end());
      reply.tokens.insert(reply.tokens.end(), update.tokens.begin(), update.tokens.end());
      reply.finish = update.finish;
      if (update.finish != FinishReason::none) open_.erase(id);
    }
  }

 private:
  Replies& replies_;
  std::deque<protocol::Command> commands_;
  std::set<RequestId> open_;
};

}  // namespace cleave::simulation
