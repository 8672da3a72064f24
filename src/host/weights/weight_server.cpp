#include "host/weights/weight_server.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/timing.hpp"
#include "gguf/metadata.hpp"
#include "host/fingerprint.hpp"
#include "host/weights/outline.hpp"
#include "host/weights/pieces.hpp"

namespace cleave::host {
namespace {

// A client that is turned away, or hung up on, calls again.
constexpr std::size_t kMaxConnections = 256;
constexpr std::chrono::seconds kIdleTimeout{60};
constexpr std::uint32_t kMaxRequestBytes = 32 << 20;  // a fingerprint has the config

}  // namespace

WeightServer::WeightServer(const protocol::ModelSource& model) : model_(model) {
  const checkpoint::Config config = read_pinned_config(model);
  checkpoint_ = model.open_checkpoint(config);
  outline_ = std::async(std::launch::deferred, [this, config, outline = read_outline(model)]() mutable {
    outline.digests = take_fingerprint(config, *checkpoint_).weights;
    return std::move(outline);
  });
  weights_id_ = std::async(std::launch::deferred, [this] { return weights_id_of(outline_.get()); });
}

const checkpoint::Checkpoint* WeightServer::own_copy() const {
  const auto is_pinned = [this](const auto& shard) { return model_.is_pinned(shard.first, shard.second); };
  return std::ranges::all_of(checkpoint_->stamps(), is_pinned) ? checkpoint_.get() : nullptr;
}

void WeightServer::serve(std::unique_ptr<HostLink> link, protocol::WeightRequest first) {
  connections_.remove_if([](const std::future<void>& connection) {
    return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  if (connections_.size() >= kMaxConnections) return;
  connections_.push_back(
      std::async(std::launch::async, [this, owned = std::move(link), request = std::move(first)]() mutable {
        converse(*std::exchange(owned, nullptr), request);
      }));
}

void WeightServer::converse(HostLink& link, const protocol::WeightRequest& first) const {
  std::string bytes;  // reused, as fresh pages would cost more than the encryption
  const auto reply_to = [&](const protocol::WeightRequest& request) {
    link.send(answer(request, bytes));
    if (!bytes.empty()) link.send_bare(bytes);
  };
  try {
    reply_to(first);
    for (Clock::time_point heard_at = Clock::now();
         !is_stopping_ && Clock::now() < heard_at + kIdleTimeout;) {
      // One reply at a time, so that a slow reader cannot fill our memory.
      const bool has_room = link.send_backlog();
      if (const auto message = has_room ? link.receive(kMaxRequestBytes) : std::nullopt) {
        const auto* request = std::get_if<protocol::WeightRequest>(&*message);
        if (request == nullptr) throw Error("it spoke out of turn");
        reply_to(*request);
        heard_at = Clock::now();
      } else if (link.is_closed()) {
        return;
      } else {
        pollfd watched = link.watch();
        if (!has_room) watched.events = POLLOUT;
        transport::wait_for(watched, std::chrono::milliseconds(50));
      }
    }
  } catch (const Error& error) {
    log::warning("hung up on a host that was fetching weights: {}", error.what());
  }
}

protocol::WeightReply WeightServer::answer(const protocol::WeightRequest& request, std::string& bytes) const {
  bytes.clear();
  protocol::WeightReply reply;
  try {
    if (const auto* fingerprint = std::get_if<protocol::Fingerprint>(&request.subject)) {
      check_fingerprint(*fingerprint, model_, own_copy());
      return reply;
    }
    if (const auto* piece = std::get_if<Piece>(&request.subject)) {
      read(request.weights_id, *piece, bytes);
      reply.hash = checksum_of(*piece, bytes);
    } else if (const auto* matrix = std::get_if<protocol::WeightRequest::ForHash>(&request.subject)) {
      checkpoint::TensorEntry tensor = find(request.weights_id, matrix->tensor);
      tensor.start_hashing();
      reply.hash = tensor.hash(matrix->matrix);
    } else {
      return {.outline = outline_.get()};
    }
    check_unchanged();  // afterwards, so that it covers all that was read
  } catch (const std::exception& error) {
    bytes.clear();
    reply = {describe_failure(error)};
  }
  return reply;
}

/// The copy has no hasher, as that would be shared with other threads.
checkpoint::TensorEntry WeightServer::find(const std::string& weights_id, const std::string& tensor) const {
  if (weights_id != weights_id_.get()) throw Error("the front end serves another model now");
  const auto* files = dynamic_cast<const checkpoint::FileCheckpoint*>(checkpoint_.get());
  if (files == nullptr || !files->tensors().contains(tensor))
    throw Error("the front end's model has no tensor {}", gguf::printable(tensor));
  checkpoint::TensorEntry entry = files->tensors().at(tensor);
  entry.hasher = nullptr;
  return entry;
}

void WeightServer::read(const std::string& weights_id, const Piece& piece, std::string& bytes) const {
  const checkpoint::TensorEntry tensor = find(weights_id, piece.tensor);
  if (piece.first_byte < 0 || piece.first_byte >= tensor.bytes || piece != piece_at(tensor, piece.first_byte))
    throw tensor.error(fmt::format("has no piece of {} bytes from byte {}", piece.bytes, piece.first_byte));
  bytes.resize(piece.bytes);
  tensor.read_bytes(piece.first_byte, std::as_writable_bytes(std::span(bytes)));
}

void WeightServer::check_unchanged() const {
  if (own_copy() != nullptr) return;
  throw Error("{} at the front end has changed since the cluster started; start the front end again",
              model_.path);
}

}  // namespace cleave::host
