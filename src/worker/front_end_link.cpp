#include "worker/front_end_link.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <poll.h>
#include <sys/signalfd.h>

#include "base/timing.hpp"

namespace cleave::worker {
namespace {

constexpr std::chrono::milliseconds kMaxSleep{1000};

protocol::Assignment await_assignment(transport::MessageLink& link) {
  while (!link.is_closed()) {
    if (const auto message = link.receive())
      return std::get<protocol::Assignment>(protocol::decode_command(*message));
    transport::wait_for(link.watch(), kMaxSleep);
  }
  throw Error("this rank has no front end; ranks are started by `cleave serve`");
}

/// Whether any other thread is runnable (R) or waiting for a disk (D). True if /proc cannot tell.
bool is_another_thread_busy() {
  std::error_code failure;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", failure)) {
    std::string line;
    std::getline(std::ifstream(thread.path() / "stat"), line);
    const std::size_t state = line.rfind(") ");
    if (thread.path().filename() == std::to_string(::gettid())) continue;
    if (state == std::string::npos || line[state + 2] == 'R' || line[state + 2] == 'D') return true;
  }
  return static_cast<bool>(failure);
}

/// A rank starts with SIGTERM blocked (see ChildProcess), as a signalfd requires.
FileDescriptor watch_for_sigterm() {
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, SIGTERM);
  return FileDescriptor(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
}

}  // namespace

FrontEndLink::FrontEndLink(FileDescriptor socket)
    : link_(std::move(socket)), assignment_(await_assignment(link_)), reader_([this] { run_reader(); }) {}

FrontEndLink::~FrontEndLink() {
  stopping_.signal();
  reader_.join();
}

std::optional<protocol::Command> FrontEndLink::receive() {
  const std::lock_guard lock(mutex_);
  is_serving_ = true;
  if (inbox_.empty()) return std::nullopt;
  protocol::Command command = std::move(inbox_.front());
  inbox_.pop_front();
  return command;
}

std::optional<protocol::WeightsVerdict> FrontEndLink::take_verdict() {
  const std::lock_guard lock(mutex_);
  return std::exchange(verdict_, std::nullopt);
}

void FrontEndLink::wait(const ranks::Rank& rank) {
  std::chrono::milliseconds timeout = kMaxSleep;
  if (const std::optional<double> time = rank.wake_at()) {
    const std::chrono::duration<double> left(*time - rank.now());
    timeout = std::clamp(std::chrono::ceil<std::chrono::milliseconds>(left), {}, kMaxSleep);
  }
  if (waiter_.wait(rank.channels(), inbox_filled_.descriptor(), timeout)) inbox_filled_.clear();
}

void FrontEndLink::run_reader() {
  const FileDescriptor sigterm = watch_for_sigterm();
  std::array<pollfd, 3> watched = {
      {{stopping_.descriptor(), POLLIN, 0}, {link_.descriptor(), POLLIN, 0}, {sigterm.number(), POLLIN, 0}}};
  try {
    for (; watched[0].revents == 0; ::poll(watched.data(), watched.size(), -1)) {
      while (const std::optional<std::string> message = link_.receive())
        on_command(protocol::decode_command(*message));
      if (link_.is_closed()) std::_Exit(EXIT_SUCCESS);  // a rank has nothing to save
      signalfd_siginfo info{};
      if (watched[2].revents != 0 && ::read(sigterm.number(), &info, sizeof info) > 0)
        send(protocol::Leaving{});
    }
  } catch (const std::exception& error) {
    send(protocol::Failure{describe_failure(error)});
    std::_Exit(EXIT_FAILURE);
  }
}

// A rank that neither reads its commands nor uses a core is stuck, so it sends no heartbeat.
void FrontEndLink::on_command(protocol::Command command) {
  const bool is_poll = std::holds_alternative<protocol::Poll>(command);
  std::unique_lock lock(mutex_);
  const bool is_behind = is_serving_ && !inbox_.empty();
  if (auto* verdict = std::get_if<protocol::WeightsVerdict>(&command)) {
    verdict_ = std::move(*verdict);
  } else {
    inbox_.push_back(std::move(command));
  }
  lock.unlock();
  if (is_poll && (!is_behind || is_another_thread_busy())) send(protocol::Heartbeat{clock_microseconds()});
  inbox_filled_.signal();
}

}  // namespace cleave::worker
