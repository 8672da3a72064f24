#include "cluster/front_end_link.hpp"

#include <array>
#include <chrono>
#include <cstdlib>

#include <poll.h>

#include "base/timing.hpp"

namespace cleave {
namespace {

constexpr std::chrono::milliseconds kLongestSleep{1000};

protocol::Assignment await_assignment(MessageLink& link) {
  while (!link.is_closed()) {
    if (const auto message = link.receive())
      return std::get<protocol::Assignment>(protocol::decode_command(*message));
    pollfd watched{link.descriptor(), POLLIN, 0};
    ::poll(&watched, 1, kLongestSleep.count());
  }
  throw Error("this rank has no front end; ranks are started by `cleave serve`");
}

}  // namespace

FrontEndLink::FrontEndLink(FileDescriptor socket)
    : link_(std::move(socket)), assignment_(await_assignment(link_)), listener_([this] { listen(); }) {}

FrontEndLink::~FrontEndLink() {
  stopping_.signal();
  listener_.join();
}

std::optional<protocol::Command> FrontEndLink::receive() {
  std::unique_lock lock(mutex_);
  if (inbox_.empty()) return std::nullopt;
  const std::string message = std::move(inbox_.front());
  inbox_.pop_front();
  lock.unlock();
  return protocol::decode_command(message);
}

void FrontEndLink::wait(const Channels& channels) {
  if (waiter_.wait(channels, inbox_filled_.descriptor(), kLongestSleep)) inbox_filled_.clear();
}

void FrontEndLink::listen() {
  const auto period = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(assignment_.heartbeat_seconds));
  std::array<pollfd, 2> watched = {{{link_.descriptor(), POLLIN, 0}, {stopping_.descriptor(), POLLIN, 0}}};
  for (Clock::time_point next_heartbeat = Clock::now(); watched[1].revents == 0;) {
    while (std::optional<std::string> message = link_.receive()) {
      const std::lock_guard lock(mutex_);
      inbox_.push_back(std::move(*message));
      inbox_filled_.signal();
    }
    if (link_.is_closed()) std::_Exit(EXIT_SUCCESS);  // a rank has nothing to save
    if (Clock::now() >= next_heartbeat) {
      send(protocol::Heartbeat{});
      next_heartbeat = Clock::now() + period;
    }
    ::poll(watched.data(), watched.size(), static_cast<int>(period.count()));
  }
}

}  // namespace cleave
