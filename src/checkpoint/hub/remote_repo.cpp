#include "checkpoint/hub/remote_repo.hpp"

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/strings.hpp"
#include "checkpoint/hub/errors.hpp"
#include "checkpoint/hub/names.hpp"

namespace cleave::hub {
namespace {

constexpr long kUnauthorized = 401;
constexpr long kForbidden = 403;
constexpr long kNotFound = 404;
constexpr long kRequestTimeout = 408;
constexpr long kTooManyRequests = 429;

bool is_success(const Response& response) { return response.status / 100 == 2; }

bool is_transient(const Response& response) {
  return response.status == kRequestTimeout || response.status == kTooManyRequests ||
         response.status / 100 == 5;
}

TransientError transient_error(const std::string& answer, std::optional<std::chrono::seconds> wait) {
  const bool is_named = wait && wait->count() > 0;
  TransientError error("{}{}", answer,
                       is_named ? fmt::format(", and asks for a wait of {} s", wait->count()) : "");
  error.asked_wait = wait;
  return error;
}

/// Calls `request` on `url` and then on each URL that it redirects to; `url` ends as the last of them.
template <typename Request>
Response follow_redirects(std::string& url, Request request) {
  constexpr int kMaxRedirects = 10;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = request(url);
    if (response.redirect.empty()) return response;
    if (!is_web_url(response.redirect)) {
      throw Unreachable("{} redirects to something other than a web address", public_origin(url));
    }
    url = response.redirect;
  }
  throw Unreachable("{} redirects more than {} times", public_origin(url), kMaxRedirects);
}

/// Collects a file's metadata along a chain of redirects. The hub sends it with its redirect; the storage
/// server behind it has an ETag of its own, which is not a checksum.
struct FileMetadata {
  std::string commit;
  std::string etag;
  std::string size;

  void take_from(const Response& response) {
    const auto fill = [&](std::string& field, const char* header) {
      if (field.empty()) field = response.header(header);
    };
    fill(commit, "x-repo-commit");
    fill(etag, "x-linked-etag");
    fill(size, "x-linked-size");
    if (!is_success(response)) return;
    fill(etag, "etag");
    fill(size, "content-length");
  }

  bool is_complete() const { return !commit.empty() && !etag.empty() && !size.empty(); }
};

std::string checksum_in(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<std::int64_t> size_in(const std::string& text) {
  constexpr std::int64_t kMaxBytes = std::int64_t{1} << 46;
  const auto size = parse_number<std::int64_t>(text);
  return size && *size >= 0 && *size <= kMaxBytes ? size : std::nullopt;
}

}  // namespace

RemoteRepo::RemoteRepo(const Settings& settings, std::string name)
    : http_(settings),
      endpoint_(settings.endpoint),
      name_(std::move(name)),
      has_token_(!settings.token.empty()) {}

std::optional<RemoteFile> RemoteRepo::file_metadata(const std::string& revision, const std::string& file) {
  FileMetadata metadata;
  std::string url = url_of(revision, file);
  const Response last = follow_redirects(url, [&](const std::string& next) {
    Response response = http_.head(next);
    metadata.take_from(response);
    if (metadata.is_complete()) response.redirect.clear();  // Storage need not answer a HEAD request.
    return response;
  });
  if (last.status == kNotFound && last.header("x-error-code") == "EntryNotFound") return std::nullopt;
  if (last.status / 100 >= 4) report_status(last, url, file);

  const auto unusable = [&](const char* part) {
    return Unreachable("{} gave no valid {} for {}; check HF_ENDPOINT and the proxy variables",
                       public_origin(url), part, file);
  };
  const std::string checksum = checksum_in(metadata.etag);
  const auto size = size_in(metadata.size);
  if (!is_sha1(metadata.commit)) throw unusable("commit");
  if (!is_sha1(checksum) && !is_sha256(checksum)) throw unusable("checksum");
  if (!size) throw unusable("size");
  // All files go to the snapshot that was asked for, whichever commit the answer names.
  const std::string& commit = is_sha1(revision) ? revision : metadata.commit;
  return RemoteFile{.name = file, .commit = commit, .checksum = checksum, .size = *size};
}

void RemoteRepo::read(const RemoteFile& file, std::int64_t offset, const ByteSink& sink,
                      std::optional<std::int64_t> end) {
  // Each read starts at the hub, as the signed URL that it redirects to expires.
  std::string url = url_of(file.commit, file.name);
  const Response last =
      follow_redirects(url, [&](const std::string& next) { return http_.get(next, offset, sink, end); });
  try {
    if (!is_success(last)) report_status(last, url, file.name);
  } catch (const NotFound&) {
    throw TransientError("{} answered HTTP 404 for {}, which {} has", public_origin(url), file.name, name_);
  }
}

void RemoteRepo::read_at(const RemoteFile& file, std::int64_t offset, std::span<std::byte> out) {
  struct Enough : std::exception {};  // hangs up on a server that ignores the range
  const auto fill = [&](std::string_view bytes) {
    const std::size_t count = std::min(bytes.size(), out.size());
    std::memcpy(out.data(), bytes.data(), count);
    out = out.subspan(count);
    if (count < bytes.size()) throw Enough();
  };
  try {
    read(file, offset, fill, offset + std::ssize(out));
  } catch (const Enough&) {
    return;
  }
  if (!out.empty()) throw TransientError("the download of {} ended early", file.name);
}

std::optional<Listing> RemoteRepo::list(const std::string& revision) {
  constexpr int kMaxPages = 20;  // of a thousand files
  Listing listing;
  std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true&expand=false", endpoint_, name_,
                                url_encode(revision));
  for (int page = 0; page < kMaxPages && is_web_url(url) && read_page(url, listing); ++page) {
    if (url.empty()) return listing;
  }
  return std::nullopt;
}

bool RemoteRepo::read_page(std::string& url, Listing& listing) {
  constexpr std::size_t kMaxPageBytes = 1 << 24;
  std::string text;
  const Response last = follow_redirects(url, [&](const std::string& next) {
    return http_.get(next, 0, [&](std::string_view bytes) {
      if (text.append(bytes).size() > kMaxPageBytes)
        throw Unreachable("{} sent an endless list of files", public_origin(next));
    });
  });
  if (is_transient(last)) report_status(last, url, "the list of files");
  url = last.next_page();
  try {
    const nlohmann::json entries = nlohmann::json::parse(text);
    for (const nlohmann::json& entry : entries.get_ref<const nlohmann::json::array_t&>()) {
      if (entry.at("type") == "file")
        listing[entry.at("path").get<std::string>()] = entry.at("size").get<std::int64_t>();
    }
    return true;
  } catch (const nlohmann::json::exception&) {
    return false;
  }
}

std::string RemoteRepo::url_of(const std::string& revision, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, name_, url_encode(revision), url_encode(file, "/"));
}

void RemoteRepo::report_status(const Response& response, const std::string& url,
                               const std::string& file) const {
  const long status = response.status;
  const std::string answer =
      fmt::format("{} answered HTTP {} for {} of {}", public_origin(url), status, file, name_);
  const char* const token_advice = has_token_ ? "check that your token (HF_TOKEN) is valid and grants access"
                                              : "set HF_TOKEN to an access token";
  if (response.header("x-error-code") == "GatedRepo") {
    throw Refused("{}: the model is gated; accept its terms on its page, and {}", answer, token_advice);
  }
  if (status == kUnauthorized || status == kForbidden || status == kNotFound) {
    const std::string advice =
        fmt::format("{}; check the name, and if the model is private or gated, {}", answer, token_advice);
    if (status == kNotFound && response.header("x-error-code").empty()) throw NotFound("{}", advice);
    throw Refused("{}", advice);
  }
  if (is_transient(response)) throw transient_error(answer, response.asked_wait());
  throw Unreachable("{}", answer);
}

}  // namespace cleave::hub
