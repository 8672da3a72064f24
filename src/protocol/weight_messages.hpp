#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/file.hpp"

// What a host asks of the front end's copy of the model, on a connection of its own. No request names a file.
namespace cleave::protocol {

/// Enough of a model to refuse a wrong one before it is loaded, wherever its files are.
struct Fingerprint {
  std::map<std::string, std::string> config;     // each key's value, as JSON
  std::map<std::string, std::uint64_t> weights;  // a digest, for some of the tensors that the host has

  bool operator==(const Fingerprint&) const = default;
};

/// A model without its weights: the config, the index, and the header of each weight file.
struct Outline {
  std::map<std::string, std::string> files;  // by their names within the model's folder
  std::map<std::string, FileStamp> stamps;   // of the weight files, at the front end
  std::string gguf_file;                     // the first of its set, or empty for safetensors
  std::map<std::string, std::uint64_t>
      digests;  // as in a Fingerprint, for file systems whose times are fixed
};

/// Some bytes of a stored tensor: the unit that is fetched, checksummed and kept.
struct Piece {
  static constexpr std::int64_t kMaxBytes = 1 << 20;

  std::string tensor;
  std::int64_t first_byte = 0;
  std::int64_t bytes = 0;

  auto operator<=>(const Piece&) const = default;
};

struct WeightRequest {
  struct ForOutline {};
  struct ForHash {
    std::string tensor;
    std::int64_t matrix = 0;
  };
  /// A Fingerprint is refused unless it is the front end's.
  using Subject = std::variant<ForOutline, Piece, ForHash, Fingerprint>;

  std::string weights_id;  // of the outline that a Piece or a hash refers to
  Subject subject;
};

/// One for each request, in their order. Unless it is a refusal, a Piece's bytes follow it as a bare message,
/// which spares them the codec's copies.
struct WeightReply {
  std::string refusal;
  Outline outline;
  std::uint64_t hash = 0;  // a matrix's, or a piece's checksum
};

}  // namespace cleave::protocol
