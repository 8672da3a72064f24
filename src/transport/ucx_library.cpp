#include "transport/ucx_library.hpp"

#include <array>
#include <csignal>
#include <cstdlib>

#include <dlfcn.h>

#include "base/error.hpp"

namespace cleave {
namespace {

/// Puts the handlers that UCX replaces, and their stack, back as they were when this was made.
class SavedSignals {
 public:
  SavedSignals() {
    ::sigaltstack(nullptr, &stack_);
    for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], nullptr, &actions_[i]);
  }

  void restore() const {
    ::sigaltstack(&stack_, nullptr);
    for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &actions_[i], nullptr);
  }

 private:
  static constexpr std::array kSignals = {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV};

  stack_t stack_{};
  std::array<struct sigaction, kSignals.size()> actions_{};
};

void* load() {
  const SavedSignals signals;
  void* handle = ::dlopen("libucp.so.0", RTLD_NOW);
  if (handle == nullptr) throw Error("ranks on several hosts need UCX (Debian's libucx0): {}", ::dlerror());
  if (std::getenv("UCX_HANDLE_ERRORS") == nullptr) signals.restore();
  return handle;
}

}  // namespace

UcxLibrary::UcxLibrary() : handle_(load()) {}

const UcxLibrary& UcxLibrary::get() {
  static const UcxLibrary library;
  return library;
}

void* UcxLibrary::find(const char* name) const {
  void* function = ::dlsym(handle_, name);
  if (function == nullptr) throw Error("this UCX has no {}; version 1.13 or later is needed", name);
  return function;
}

void UcxLibrary::check(ucs_status_t status, std::string_view action) const {
  if (status != UCS_OK) throw Error("UCX cannot {}: {}", action, ucs_status_string(status));
}

}  // namespace cleave
