#include "transport/ucx_library.hpp"

#include <utility>
#include <vector>

#include <dlfcn.h>
#include <unistd.h>

#include "base/error.hpp"
#include "transport/rdma.hpp"

namespace cleave::transport {
namespace {

/// What UCX does as it loads can be set only through the environment. Ours come last, so the user's win.
std::vector<const char*> environment_for_loading() {
  std::vector<const char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.push_back("UCX_HANDLE_ERRORS=none");  // leaves SIGSEGV and its like alone
  variables.push_back("UCX_DEBUG_SIGNO=0");       // and SIGHUP
  variables.push_back("UCX_LOG_FILE=stderr");
  // It would patch the code of mmap and its like, from which only RDMA gains.
  if (active_rdma_ports().empty()) variables.push_back("UCX_MEM_EVENTS=n");
  variables.push_back(nullptr);
  return variables;
}

void* load() {
  // Unlike setenv, this frees nothing that another thread may be reading.
  static const std::vector<const char*> variables = environment_for_loading();
  char** const original = std::exchange(environ, const_cast<char**>(variables.data()));
  void* handle = ::dlopen("libucp.so.0", RTLD_NOW);
  environ = original;
  if (handle == nullptr) throw Error("--transport ucx needs UCX (Debian's libucx0): {}", ::dlerror());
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

}  // namespace cleave::transport

// UCX has thread-local data, which a library loaded late keeps on the heap. If that lands 16 bytes into a
// page, g++ 12's sanitizers take the bytes before it for its bounds, and crash.
extern "C" const char* __asan_default_options() { return "intercept_tls_get_addr=0"; }  // NOLINT: their name
extern "C" const char* __tsan_default_options() { return "intercept_tls_get_addr=0"; }  // NOLINT: their name
