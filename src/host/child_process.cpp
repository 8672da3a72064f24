#include "host/child_process.hpp"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <thread>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/timing.hpp"

namespace cleave::host {
namespace {

/// The path of our executable. An upgrade may have replaced the file, and a rank must run our build.
std::string this_program() {
  const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe");
  return std::filesystem::exists(path) ? path.string() : fmt::format("/proc/{}/exe", ::getpid());
}

void wait_for_exit(int pid) {
  while (::waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::vector<std::string> command_line(const std::vector<std::string>& arguments) {
  const char* launcher = std::getenv("CLEAVE_RANK_LAUNCHER");
  std::istringstream launcher_words(launcher != nullptr ? launcher : "");
  std::vector<std::string> words(std::istream_iterator<std::string>(launcher_words), {});
  words.push_back(this_program());
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

}  // namespace

std::string describe_exit_status(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  return fmt::format("was ended by signal {} ({}){}", signal, ::strsignal(signal),
                     signal == SIGKILL ? ", which the system also sends when memory runs out" : "");
}

ChildProcess::ChildProcess(const std::vector<std::string>& arguments, std::span<const int> inherited) {
  std::vector<std::string> words = command_line(arguments);
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  // dup2 of a descriptor onto itself only clears close-on-exec.
  for (const int descriptor : inherited) ::posix_spawn_file_actions_adddup2(&actions, descriptor, descriptor);

  sigset_t blocked;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGINT);
  ::sigaddset(&blocked, SIGTERM);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const int failure = ::posix_spawnp(&pid_, argv[0], &actions, &attributes, argv.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw Error("cannot start {} as a rank: {}", words[0], std::strerror(failure));
}

ChildProcess::~ChildProcess() {
  kill();
  if (!is_reaped_) wait_for_exit(pid_);
}

void ChildProcess::kill() const {
  if (!is_reaped_) ::kill(pid_, SIGKILL);
}

std::string ChildProcess::reap() {
  using namespace std::chrono_literals;
  kill();
  is_reaped_ = true;
  for (const auto deadline = Clock::now() + 200ms;; std::this_thread::sleep_for(100us)) {
    if (int status = 0; ::waitpid(pid_, &status, WNOHANG) > 0) return describe_exit_status(status);
    if (Clock::now() > deadline) break;
  }
  std::thread(wait_for_exit, pid_).detach();
  return "has ended, and something such as a debugger holds its status";
}

}  // namespace cleave::host
