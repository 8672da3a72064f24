#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "checkpoint/hub/http.hpp"
#include "checkpoint/hub/settings.hpp"

namespace cleave::hub {

struct RemoteFile {
  std::string name;
  std::string commit;
  /// The SHA-256 of a large file, or git's SHA-1 of a small one.
  std::string checksum;
  std::int64_t size = 0;
};

/// The sizes of a commit's files, by name.
using Listing = std::map<std::string, std::int64_t>;

/// A model's repository on the hub. Calls throw Refused or Unreachable, and do not retry.
class RemoteRepo {
 public:
  RemoteRepo(const Settings& settings, std::string name);

  /// A file's metadata, by HEAD request, or nothing on EntryNotFound. The result is safe to use in paths.
  std::optional<RemoteFile> file_metadata(const std::string& revision, const std::string& file);
  /// Lists a revision's files with the tree API. Nothing if the hub refuses, or a mirror does not implement
  /// it.
  std::optional<Listing> list(const std::string& revision);
  /// Passes the file to `sink`, from byte `offset` on. A server may or may not stop before `end`.
  void read(const RemoteFile& file, std::int64_t offset, const ByteSink& sink,
            std::optional<std::int64_t> end = {});
  /// Fills all of `out`.
  void read_at(const RemoteFile& file, std::int64_t offset, std::span<std::byte> out);

 private:
  /// False if `url` has no page of a listing. Otherwise `url` becomes the next page's, or empty.
  bool read_page(std::string& url, Listing& listing);
  std::string url_of(const std::string& revision, const std::string& file) const;
  [[noreturn]] void report_status(const Response& response, const std::string& url,
                                  const std::string& file) const;

  HttpClient http_;
  std::string endpoint_;
  std::string name_;
  bool has_token_;
};

}  // namespace cleave::hub
