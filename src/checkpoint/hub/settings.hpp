#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace cleave::hub {

/// The hub's configuration, from the environment variables that huggingface_hub reads.
struct Settings {
  std::filesystem::path cache;
  std::string endpoint;  // without a trailing slash
  std::string token;
  bool offline = false;
  bool show_progress = true;
  std::chrono::seconds metadata_timeout{};  // HF_HUB_ETAG_TIMEOUT, for a HEAD request
  std::chrono::seconds stall_timeout{};     // HF_HUB_DOWNLOAD_TIMEOUT, for a download without progress
  /// Empty for libcurl's default.
  std::string ca_file;
  std::string ca_folder;
  /// libcurl reads the proxy variables itself, except for HTTP_PROXY in capitals.
  std::string plain_http_proxy;
};

Settings settings_from_environment();

/// Replaces a leading "~/", which a shell leaves alone inside quotes.
std::filesystem::path expand_home(const std::string& path);

}  // namespace cleave::hub
