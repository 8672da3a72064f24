#include "checkpoint/hub/settings.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <optional>
#include <utility>

#include <pwd.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "checkpoint/hub/names.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

/// The value of the first of `names` that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

bool is_switched_on(const char* name) {
  const std::string value = lowered(variable({name}).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::seconds timeout(const char* name) {
  // People write huge numbers to mean "never", and libcurl refuses those.
  constexpr double kMaxSeconds = 24 * 3600;
  constexpr double kDefaultSeconds = 10;
  const std::string text = variable({name}).value_or("0");
  double seconds = parse_number<double>(text).value_or(-1);
  if (std::isnan(seconds) || seconds < 0) {
    throw Error("{} is '{}', but must be a number of seconds", name, text);
  }
  if (seconds == 0) seconds = kDefaultSeconds;
  return std::chrono::seconds(std::lround(std::ceil(std::min(seconds, kMaxSeconds))));
}

std::string endpoint() {
  std::string url = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  url.erase(url.find_last_not_of('/') + 1);
  if (!is_web_url(url)) throw Error("HF_ENDPOINT is '{}', but must begin with https:// or http://", url);
  return url;
}

/// As huggingface_hub does: `$NAME` and `${NAME}` stand for the variable if it is set. No shell has done that
/// for a value from a systemd unit or an env file.
fs::path expand_path(std::string path) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (std::size_t sign = path.find('$'); sign != std::string::npos;) {
    const bool has_braces = path[sign + 1] == '{';
    const auto first = path.begin() + sign + (has_braces ? 2 : 1);
    const std::string name(first, std::find_if_not(first, path.end(), is_in_name));
    const std::string spelling = has_braces ? "${" + name + "}" : "$" + name;
    const char* const value = path.substr(sign).starts_with(spelling) ? std::getenv(name.c_str()) : nullptr;
    if (value != nullptr) path.replace(sign, spelling.size(), value);
    sign = path.find('$', sign + (value != nullptr ? std::strlen(value) : 1));
  }
  return expand_home(path);
}

std::string token(const std::string& hub_home) {
  std::string text = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  if (text.empty()) {
    std::ifstream(expand_path(variable({"HF_TOKEN_PATH"}).value_or(hub_home + "/token"))) >> text;
  }
  // A line break would end the header that carries the token.
  std::erase_if(text, [](unsigned char c) { return c <= ' '; });
  return text;
}

fs::path home_folder() {
  if (const auto home = variable({"HOME"})) return *home;
  if (const passwd* user = ::getpwuid(::getuid())) return user->pw_dir;
  throw Error("this user has no home folder; set HOME, or set HF_HOME to a folder for downloads");
}

}  // namespace

fs::path expand_home(const std::string& path) {
  return path.starts_with("~/") ? home_folder() / path.substr(2) : fs::path(path);
}

Settings settings_from_environment() {
  const std::string hub_home =
      variable({"HF_HOME"}).value_or(variable({"XDG_CACHE_HOME"}).value_or("~/.cache") + "/huggingface");
  const std::string cache = variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(hub_home + "/hub");
  Settings settings{
      .cache = fs::absolute(expand_path(cache)),
      .endpoint = endpoint(),
      .token = is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? "" : token(hub_home),
      .offline = is_switched_on("HF_HUB_OFFLINE") || is_switched_on("TRANSFORMERS_OFFLINE"),
      .show_progress = !is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS"),
      .metadata_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
      .stall_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
      .ca_file = variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}).value_or(""),
      .ca_folder = variable({"SSL_CERT_DIR"}).value_or(""),
      .plain_http_proxy = variable({"http_proxy", "HTTP_PROXY"}).value_or(""),
  };
  // REQUESTS_CA_BUNDLE may name a folder.
  std::error_code absent;
  if (fs::is_directory(settings.ca_file, absent)) settings.ca_folder = std::exchange(settings.ca_file, "");
  return settings;
}

}  // namespace cleave::hub
