#include "bench/replay/base_url.hpp"

#include <memory>
#include <string_view>

#include <curl/curl.h>

#include "base/error.hpp"

namespace cleave::replay {

BaseUrl::BaseUrl(const std::string& text) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  const auto get = [&](CURLUPart part) {
    char* value = nullptr;
    curl_url_get(url.get(), part, &value, 0);
    const std::unique_ptr<char, void (*)(void*)> owner(value, curl_free);
    return std::string(value != nullptr ? value : "");
  };
  const std::string with_scheme = text.find("://") == std::string::npos ? "http://" + text : text;
  if (curl_url_set(url.get(), CURLUPART_URL, with_scheme.c_str(), 0) != CURLUE_OK ||
      (get(CURLUPART_SCHEME) != "http" && get(CURLUPART_SCHEME) != "https") ||
      !get(CURLUPART_QUERY).empty() || !get(CURLUPART_FRAGMENT).empty()) {
    throw Error("it must be an address such as http://127.0.0.1:8000");
  }

  std::string path = get(CURLUPART_PATH);
  for (const std::string_view ending : {"/", "/completions", "/v1"}) {
    if (path.ends_with(ending)) path.resize(path.size() - ending.size());
  }
  curl_url_set(url.get(), CURLUPART_PATH, (path + "/v1").c_str(), 0);
  full = get(CURLUPART_URL);
  for (const CURLUPart secret : {CURLUPART_USER, CURLUPART_PASSWORD})
    curl_url_set(url.get(), secret, nullptr, 0);
  shown = get(CURLUPART_URL);
  const std::string host = get(CURLUPART_HOST);
  is_loopback = host == "localhost" || host == "[::1]" || host == "0.0.0.0" || host.starts_with("127.");
}

}  // namespace cleave::replay
