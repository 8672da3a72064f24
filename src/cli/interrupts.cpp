#include "cli/interrupts.hpp"

#include <array>
#include <csignal>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/error.hpp"

namespace cleave::cli {
namespace {

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) ::sigaddset(&set, signal);
  return set;
}

bool is_ignored(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

InterruptWatcher::InterruptWatcher(std::function<void(int, bool)> on_signal, bool takes_hangup) {
  sigset_t set = set_of({SIGINT, SIGTERM});
  if (takes_hangup && !is_ignored(SIGHUP)) ::sigaddset(&set, SIGHUP);
  signals_ = FileDescriptor(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_.is_open()) throw Error("cannot watch for signals: {}", errno_text());
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);

  thread_ = std::thread([this, on_signal = std::move(on_signal)] {
    std::array<pollfd, 2> watched = {{{signals_.number(), POLLIN, 0}, {stopping_.descriptor(), POLLIN, 0}}};
    for (bool is_first = true; watched[1].revents == 0;) {
      ::poll(watched.data(), watched.size(), -1);
      signalfd_siginfo info{};
      if (::read(signals_.number(), &info, sizeof info) > 0)
        on_signal(static_cast<int>(info.ssi_signo), std::exchange(is_first, false));
    }
  });
}

InterruptWatcher::~InterruptWatcher() {
  stopping_.signal();
  thread_.join();
}

void die_of(int signal) {
  const sigset_t set = set_of({signal});
  ::pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  static_cast<void>(std::raise(signal));
  std::_Exit(128 + signal);  // the signal is ignored, as inherited from the parent
}

}  // namespace cleave::cli
