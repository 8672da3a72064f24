#pragma once

#include <array>
#include <vector>

#include "exchange/placement.hpp"
#include "exchange/routes.hpp"
#include "exchange/wire.hpp"
#include "tensor/scratch.hpp"
#include "transport/channel.hpp"

namespace cleave {

/// One layer's rows on their way to the experts and back. It must stay in place until it is done.
struct Transfer {
  int layer = 0;
  Tensor rows;
  const Routes* routes = nullptr;
  Tensor out;  // each token's weighted sum

  // The client's own.
  int serial = 0;
  int sent_tokens = 0;
  int combined_tokens = 0;

  bool is_done() const { return combined_tokens == rows.rows; }
};

/// An attention rank's side of the exchange. Neither operator blocks; each returns whether it got anywhere.
///
/// A transfer travels as chunks of whole tokens, sized to the slots, so any batch fits any window and a chunk
/// can be summed where its replies lie. A chunk uses the same slot number on every channel. A holder with no
/// routes gets nothing and owes nothing.
class ExpertClient {
 public:
  /// `channels` has one entry for each FFN rank; `local` is what the attention rank holds itself.
  ExpertClient(Device& device, const Placement& placement, const HeldExperts& local, wire::Format format,
               Channels channels);

  const Channels& channels() const { return channels_; }

  /// Sends as many chunks as there are free slots, and runs the local experts on them.
  bool dispatch_send(Transfer& transfer);
  /// Sums every chunk, of any transfer, whose replies are all in. Throws if one is malformed or cannot come.
  bool combine_recv();

 private:
  struct Chunk {
    Transfer* transfer = nullptr;  // null while the slot is free
    int first_token = 0;
    int tokens = 0;
    std::vector<int> experts;
    RouteTable table;
    // By holder.
    std::vector<wire::Item> items;
    std::vector<Tensor> results;
    Scratch local_results;

    bool awaits(int holder) const {
      return transfer != nullptr && results[holder].rows < items[holder].routes;
    }
  };

  int chunk_tokens(const Transfer& transfer) const;
  void count_routes(Chunk& chunk) const;
  void send(int slot);
  void run_local_experts(Chunk& chunk);
  void collect_replies(int rank);
  bool try_combine(Chunk& chunk);

  Device& device_;
  const Placement& placement_;
  const HeldExperts& local_;
  wire::Format format_;
  Channels channels_;
  std::array<Chunk, Channel::kSlots> chunks_;
  Scratch local_rows_;
  std::vector<int> local_row_of_route_;
  unsigned transfers_ = 0;
};

}  // namespace cleave
