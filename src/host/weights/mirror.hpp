#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <set>
#include <unordered_set>

#include "checkpoint/hub/progress.hpp"
#include "checkpoint/supply.hpp"
#include "host/weights/weight_client.hpp"
#include "host/weights/weight_store.hpp"

namespace cleave::host {

/// A rank's view of the front end's weights. It reads them from the WeightStore, and fetches the pieces that
/// are missing or damaged there. Those for which the store has no room pass through memory.
class Mirror final : public checkpoint::TensorSupply {
 public:
  explicit Mirror(const protocol::Supply& supply) : store_(supply), client_(supply, /*is_patient=*/true) {}
  ~Mirror() override;

  /// Fetches those that the store lacks, in one pipelined run, as far as there is room. Call it before the
  /// reading begins.
  void fetch(const std::set<Piece>& pieces);

  void read(const checkpoint::TensorEntry& tensor, std::int64_t first_byte,
            std::span<std::byte> out) override;
  void prefetch(const checkpoint::TensorEntry& tensor, std::int64_t first_byte, std::int64_t bytes) override;
  void keep(const checkpoint::TensorEntry& tensor) override;
  std::optional<std::uint64_t> hash(const checkpoint::TensorEntry& tensor, std::int64_t matrix) override;

 private:
  using Bytes = std::shared_ptr<const std::string>;

  void read(const Piece& piece, std::int64_t offset, std::span<std::byte> out);
  bool is_checked(const Piece& piece);
  Bytes obtain(const Piece& piece);
  /// False once the store has had no room.
  bool save(const Piece& piece, std::string_view bytes);
  Bytes accept(const Piece& piece, WeightClient::Answer answer);

  WeightStore store_;
  WeightClient client_;
  std::array<std::mutex, 64> piece_mutexes_;  // by key, so that one thread checks or fetches a piece

  std::mutex save_mutex_;
  std::string why_full_;

  std::mutex mutex_;
  std::unordered_set<std::uint64_t> checked_;            // the keys of sound pieces in the store
  std::deque<std::pair<std::uint64_t, Bytes>> unsaved_;  // the latest pieces that it had no room for
  std::int64_t fetched_bytes_ = 0;
  std::int64_t awaited_bytes_ = 0;  // of those that `progress_` counts
  std::optional<hub::Progress> progress_;
};

}  // namespace cleave::host
