#include "bench/forked_ranks.hpp"

#include <csignal>
#include <cstdlib>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "host/child_process.hpp"

namespace cleave::bench {

ForkedRanks::~ForkedRanks() {
  for (const int pid : pids_) {
    ::kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
  }
}

void ForkedRanks::start(const std::function<void()>& body) {
  const int pid = ::fork();
  if (pid < 0) throw Error("cannot start a rank: {}", errno_text());
  if (pid > 0) {
    pids_.insert(pid);
    return;
  }
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    log::warning("{}", describe_failure(error));
    std::_Exit(EXIT_FAILURE);
  }
  std::_Exit(EXIT_SUCCESS);
}

void ForkedRanks::await_success_of_one() {
  int status = 0;
  const int pid = static_cast<int>(TEMP_FAILURE_RETRY(::wait(&status)));
  const bool is_ours = pids_.erase(pid) == 1;
  expect(is_ours, "a child of ours to end");
  if (status != 0) throw Error("a rank (pid {}) {}", pid, host::describe_ending(status));
}

}  // namespace cleave::bench
