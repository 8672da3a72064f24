#include "transport/ucx/library.hpp"

#include <array>
#include <cstdlib>
#include <utility>
#include <vector>

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <unistd.h>

#include "base/error.hpp"
#include "transport/rdma.hpp"

namespace cleave::transport {
namespace {

/// UCX's load-time behaviour can be set only in the environment. Our variables come last, so the user's win.
std::vector<const char*> environment_for_loading() {
  std::vector<const char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.push_back("UCX_HANDLE_ERRORS=none");  // no handlers for SIGSEGV and other faults
  variables.push_back("UCX_DEBUG_SIGNO=0");       // nor for SIGHUP
  variables.push_back("UCX_LOG_FILE=stderr");
  // UCX's memory hooks patch mmap and related calls, and only RDMA benefits.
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

using Settings = std::vector<std::pair<std::string, std::string>>;

std::string text_of(int family, const void* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(family, address, text.data(), text.size());
  return text.data();
}

/// Empty unless it is an IP address.
std::string text_of(const sockaddr* address) {
  const int family = address == nullptr ? AF_UNSPEC : address->sa_family;
  if (family == AF_INET) return text_of(family, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
  if (family == AF_INET6) return text_of(family, &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  return {};
}

std::string interface_with(int family, const std::string& ip) {
  in6_addr parsed{};
  if (::inet_pton(family, ip.c_str(), &parsed) != 1) throw Error("'{}' is not an IP address", ip);
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw Error("cannot list the network interfaces: {}", errno_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);

  std::vector<std::string> others;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::string address = text_of(entry->ifa_addr);
    const std::string label = entry->ifa_name;  // "eth0:1" is an alias of eth0
    if (address == text_of(family, &parsed)) return label.substr(0, label.find(':'));
    if (!address.empty()) others.push_back(fmt::format("{} ({})", address, label));
  }
  throw Error("no network interface of this host has the address {}; it has {}", ip, fmt::join(others, ", "));
}

Settings settings_for(const std::string& local_ip) {
  const bool is_ipv6 = local_ip.find(':') != std::string::npos;
  std::vector<std::string> devices = active_rdma_ports();
  devices.push_back(interface_with(is_ipv6 ? AF_INET6 : AF_INET, local_ip));
  return {
      {"NET_DEVICES", fmt::to_string(fmt::join(devices, ","))},
      {"TLS", "^sm,self"},           // ranks that may share memory do so without UCX
      {"RNDV_THRESH", "256K"},       // below this, an eager copy costs less than a rendezvous
      {"KEEPALIVE_INTERVAL", "2s"},  // how RDMA notices a dead peer
      {"TCP_AF_PRIO", is_ipv6 ? "inet6" : "inet"},
      {"TCP_CONN_NB", "y"},         // connecting must not wait for the peer
      {"TCP_PUT_ENABLE", "n"},      // TCP only emulates RDMA writes
      {"TCP_TX_SEG_SIZE", "256K"},  // fewer system calls
      {"TCP_RX_SEG_SIZE", "256K"},
  };
}

/// Older versions know the settings of a transport without its prefix.
std::string name_in_library(const UcxLibrary& ucx, const std::string& name) {
  constexpr std::string_view kPrefix = "TCP_";
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucx.ucp_get_version(&major, &minor, &release);
  return major == 1 && minor < 17 && name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name;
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

UcxContext make_ucx_context(const std::string& local_ip) {
  const Settings settings = settings_for(local_ip);
  if (!active_rdma_ports().empty()) raise_locked_memory_limit();
  const UcxLibrary& ucx = UcxLibrary::get();
  ucp_config_t* config = nullptr;
  ucx.check(ucx.ucp_config_read(nullptr, nullptr, &config), "read its UCX_* variables");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, ucx.ucp_config_release);
  for (const auto& [name, value] : settings) {
    if (std::getenv(("UCX_" + name).c_str()) != nullptr) continue;
    ucx.check(ucx.ucp_config_modify(config, name_in_library(ucx, name).c_str(), value.c_str()),
              "set " + name);
  }

  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  ucx.check(ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context),
            "start on " + local_ip);
  return {context, ucx.ucp_cleanup};
}

}  // namespace cleave::transport

// UCX has thread-local data, which a library loaded late keeps on the heap. If that lands 16 bytes into a
// page, g++ 12's sanitizers take the bytes before it for its bounds, and crash.
extern "C" const char* __asan_default_options() { return "intercept_tls_get_addr=0"; }  // NOLINT: their name
extern "C" const char* __tsan_default_options() { return "intercept_tls_get_addr=0"; }  // NOLINT: their name
