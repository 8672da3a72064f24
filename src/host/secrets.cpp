#include "host/secrets.hpp"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include <fcntl.h>
#include <pwd.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/strings.hpp"

namespace cleave::host {
namespace {

std::string_view or_empty(const char* text) { return text != nullptr ? text : ""; }

/// link() is atomic and never overwrites, so two commands that start together both read the winner's token.
void make_token_file(const std::filesystem::path& path) {
  std::error_code failure;
  std::filesystem::create_directories(path.parent_path(), failure);
  if (failure) throw Error("cannot make {}: {}", path.parent_path().string(), failure.message());
  std::string temporary = path.string() + ".XXXXXX";
  const FileDescriptor file(::mkostemp(temporary.data(), O_CLOEXEC));  // with the mode 600
  const std::string line = to_hex(random_bytes(32)) + "\n";
  const bool is_made =
      file.is_open() && ::write(file.number(), line.data(), line.size()) == std::ssize(line) &&
      ::fsync(file.number()) == 0 && (::link(temporary.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const std::string cause = errno_text();
  if (file.is_open()) ::unlink(temporary.c_str());
  if (!is_made) throw Error("cannot make {}: {}", path.string(), cause);
}

std::string token_from_file() {
  const std::filesystem::path path = xdg_folder("XDG_STATE_HOME", ".local/state") / "cleave/cluster-token";
  if (!is_listed(path)) make_token_file(path);
  std::string token(trimmed(read_text_file(path)));
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || status.st_uid != ::geteuid() || (status.st_mode & 077) != 0 ||
      token.empty()) {
    throw Error("{} must be your own file, hold a secret and have the mode 600; remove it to get a new one",
                path.string());
  }
  return token;
}

}  // namespace

std::filesystem::path xdg_folder(const char* variable, const char* within_home) {
  std::filesystem::path folder = or_empty(std::getenv(variable));
  if (folder.is_absolute()) return folder;  // XDG says to ignore a relative path
  const passwd* user = or_empty(std::getenv("HOME")).empty() ? ::getpwuid(::geteuid()) : nullptr;
  const std::filesystem::path home = user != nullptr ? user->pw_dir : or_empty(std::getenv("HOME"));
  if (!home.is_absolute()) throw Error("this user has no home folder; set {}", variable);
  return home / within_home;
}

std::string random_bytes(std::size_t count) {
  std::string bytes(count, 0);
  if (::getentropy(bytes.data(), count) != 0) throw Error("cannot get random bytes: {}", errno_text());
  return bytes;
}

std::string unique_name() { return "cleave-" + to_hex(random_bytes(16)); }

std::string cluster_token(const transport::tcp::Address& address) {
  if (const std::string_view token = trimmed(or_empty(std::getenv("CLEAVE_CLUSTER_TOKEN"))); !token.empty())
    return std::string(token);
  if (!address.is_loopback()) {
    throw Error(
        "--afd-host {} is beyond loopback, so set CLEAVE_CLUSTER_TOKEN to one secret on every machine",
        address.ip());
  }
  try {
    return token_from_file();
  } catch (const Error& error) {
    throw Error("without CLEAVE_CLUSTER_TOKEN, the commands of a cluster share a token in a file, but {}",
                error.what());
  }
}

}  // namespace cleave::host
