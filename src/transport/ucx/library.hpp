#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <ucp/api/ucp.h>

// Loading and configuring UCX.
namespace cleave::transport {

/// The functions of UCX that we call. It is loaded on demand, because merely linking it would slow the start
/// of every process and take over its signals.
class UcxLibrary {
 public:
  /// Loads it the first time.
  static const UcxLibrary& get();

  /// Throws unless `status` is success. `action` follows "cannot".
  void check(ucs_status_t status, std::string_view action) const;

 private:
  UcxLibrary();
  void* find(const char* name) const;

  void* handle_;

 public:
#define CLEAVE_UCX_FUNCTION(name) \
  decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(find(#name))
  CLEAVE_UCX_FUNCTION(ucp_am_recv_data_nbx);
  CLEAVE_UCX_FUNCTION(ucp_am_send_nbx);
  CLEAVE_UCX_FUNCTION(ucp_cleanup);
  CLEAVE_UCX_FUNCTION(ucp_config_modify);
  CLEAVE_UCX_FUNCTION(ucp_config_read);
  CLEAVE_UCX_FUNCTION(ucp_config_release);
  CLEAVE_UCX_FUNCTION(ucp_ep_close_nbx);
  CLEAVE_UCX_FUNCTION(ucp_ep_create);
  CLEAVE_UCX_FUNCTION(ucp_ep_print_info);
  CLEAVE_UCX_FUNCTION(ucp_get_version);
  CLEAVE_UCX_FUNCTION(ucp_init_version);
  CLEAVE_UCX_FUNCTION(ucp_request_free);
  CLEAVE_UCX_FUNCTION(ucp_worker_arm);
  CLEAVE_UCX_FUNCTION(ucp_worker_create);
  CLEAVE_UCX_FUNCTION(ucp_worker_destroy);
  CLEAVE_UCX_FUNCTION(ucp_worker_get_address);
  CLEAVE_UCX_FUNCTION(ucp_worker_get_efd);
  CLEAVE_UCX_FUNCTION(ucp_worker_progress);
  CLEAVE_UCX_FUNCTION(ucp_worker_release_address);
  CLEAVE_UCX_FUNCTION(ucp_worker_set_am_recv_handler);
  CLEAVE_UCX_FUNCTION(ucp_worker_signal);
  CLEAVE_UCX_FUNCTION(ucs_status_string);
#undef CLEAVE_UCX_FUNCTION
};

using UcxContext = std::unique_ptr<ucp_context, void (*)(ucp_context_h)>;

/// Configures UCX for this host's RDMA ports, and for TCP on the interface of `local_ip`. A `UCX_*` variable
/// that the user has set overrides our setting.
UcxContext make_ucx_context(const std::string& local_ip);

}  // namespace cleave::transport
