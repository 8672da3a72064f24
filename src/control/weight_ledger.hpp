#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "protocol/messages.hpp"

namespace cleave::control {

/// The hash of every matrix that the cluster serves. The first ranks record it, and all later ones are
/// checked against it, so that no failover or restart ever changes a weight.
class WeightLedger {
 public:
  /// Hashes a matrix of the front end's own copy, if that can be trusted.
  using ReferenceHasher = std::function<std::optional<std::uint64_t>(const checkpoint::MatrixHash&)>;

  explicit WeightLedger(ReferenceHasher reference) : reference_(std::move(reference)) {}

  /// Before the start. Where two ranks differ, the front end's copy decides, or else the earlier rank.
  /// Returns whether an entry was overruled, so that earlier ranks must be checked again.
  bool record(const protocol::Loaded& loaded, const std::string& host);
  /// Why a rank must not serve, naming the file. Empty if it may.
  std::string refusal_of(const protocol::Loaded& loaded, bool has_started) const;
  /// The SHA-256 of all its entries.
  std::string digest() const;

 private:
  static constexpr const char* kOwnCopy = "the front end's files";

  struct Entry {
    std::uint64_t hash = 0;
    const std::string* origin = nullptr;  // among `origins_`
  };

  ReferenceHasher reference_;
  std::set<std::string> origins_ = {kOwnCopy};
  std::map<std::pair<std::string, std::int64_t>, Entry> entries_;  // by tensor and matrix
};

}  // namespace cleave::control
