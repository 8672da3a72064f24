#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace cleave::hub {

/// What the environment says about the hub. The variables mean what they mean to huggingface_hub.
struct Settings {
  std::filesystem::path cache;
  /// With no trailing slash.
  std::string endpoint;
  std::string token;
  bool offline = false;
  bool show_progress = true;
  /// How long a question about a file may take, and how long its download may stand still.
  std::chrono::seconds metadata_timeout{};
  std::chrono::seconds stall_timeout{};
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
