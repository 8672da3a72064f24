#include "ranks/rank.hpp"

#include <array>
#include <utility>

#include "base/log.hpp"
#include "tensor/scratch.hpp"

namespace cleave::ranks {

using LinkState = protocol::LinkEvent::State;

bool Rank::step() {
  profiler_.record_pause(is_mid_step());
  while (std::optional<protocol::Command> command = front_end().receive()) handle(std::move(*command));
  for (auto& [id, end] : ends_) {
    if (!end.is_up) handshake(end);
  }
  const bool has_worked = work();
  if (has_worked) profiler_.record_work();
  if (adopted_version_ && expert_client()->is_drained()) {
    front_end().send(protocol::Placed{*adopted_version_});
    adopted_version_.reset();
  }
  const bool has_dropped = drop_lost_links();
  if (const auto poll = std::exchange(poll_, std::nullopt)) answer(*poll);
  return has_worked || has_dropped;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the rank that has requests keeps it
void Rank::enqueue(protocol::Command /*command*/) { throw Error("the front end sent a command out of turn"); }

void Rank::handle(protocol::Command command) {
  if (const auto* poll = std::get_if<protocol::Poll>(&command)) {
    poll_ = *poll;
    profiler_.set_tracing(poll->wants_spans);
  } else if (const auto* request = std::get_if<protocol::Listen>(&command)) {
    listen(request->ucx_ip);
  } else if (const auto* link_info = std::get_if<protocol::Connect>(&command)) {
    connect(*link_info);
  } else if (const auto* disconnect = std::get_if<protocol::Disconnect>(&command)) {
    for (auto& [id, end] : ends_) {
      if (disconnect->id.value_or(id) == id) end.link->cut("the front end said so");
    }
  } else if (auto* place = std::get_if<protocol::Place>(&command);
             place != nullptr && expert_client() != nullptr) {
    adopted_version_ = place->placement.version();
    expert_client()->adopt(std::move(place->placement));
  } else {
    enqueue(std::move(command));
  }
}

/// A failure costs only the links that would have gone this way.
void Rank::listen(const std::string& ucx_ip) const {
  try {
    io_.network.listen(ucx_ip);
  } catch (const Error& error) {
    log::warning("a rank cannot be reached from other machines: {}", error.what());
  }
  front_end().send(io_.network.endpoints());
}

void Rank::connect(const protocol::Connect& link_info) {
  try {
    if (ends_.contains(link_info.id)) throw Error("it is open already");
    // PeerGroup counts the bytes among shards, as only it knows whose sizes would reveal tokens.
    const bool is_among_shards =
        link_info.peer_role == protocol::Role::attention && expert_client() != nullptr;
    const auto link = std::make_shared<transport::Link>(
        io_.network.open(link_info), [this, is_among_shards](std::span<const std::byte> message) {
          return is_among_shards ||
                 (!hash_routed_layers_.empty() &&
                  hash_routed_layers_.contains(exchange::wire::layer_in(message).value_or(-1)));
        });
    ends_.emplace(link_info.id, LinkEnd{link_info, link});
    channels_.push_back(link);
    front_end().send(protocol::LinkEvent{link_info.id, LinkState::opened, "", link->endpoint()});
    if (link_info.initiates) link->publish(0, 0);
  } catch (const Error& error) {
    report_broken(link_info.id, error.what());
  }
}

void Rank::handshake(LinkEnd& end) {
  const std::optional<transport::Channel::Arrival> arrival = end.link->receive();
  if (!arrival) return;
  try {
    if (arrival->slot != 0 || !arrival->bytes.empty()) throw Error("its first message was not a handshake");
    attach(end.link_info, end.link);
    if (end.link_info.is_last_resort && expert_client() != nullptr)
      expert_client()->keep_as_last_resort(*end.link);
    end.is_up = true;
    if (end.link_info.initiates) {
      front_end().send(protocol::LinkEvent{end.link_info.id, LinkState::up});
    } else {
      end.link->publish(0, 0);
    }
  } catch (const Error& error) {
    end.link->cut(error.what());
  }
}

bool Rank::drop_lost_links() {
  return std::erase_if(ends_, [this](const auto& entry) {
           const std::shared_ptr<transport::Link>& link = entry.second.link;
           if (!link->is_lost()) return false;
           report_broken(entry.first, link->cause_of_loss());
           std::erase(channels_, link);
           return true;
         }) > 0;
}

// A GPU's failure is sticky, and may first show in a link's call. Any work for the Device throws it again, so
// that the rank ends with the true cause, and no link is blamed.
void Rank::report_broken(protocol::LinkId id, std::string cause) {
  Scratch probe;  // an idle Device would not even ask its GPU
  link_device_.upload(std::array{0.0F}, probe.reshape(link_device_, 1, 1));
  link_device_.finish();
  front_end().send(protocol::LinkEvent{id, LinkState::broken, std::move(cause)});
}

void Rank::answer(const protocol::Poll& poll) {
  protocol::Status status{poll.asked_at};
  profiler_.flush(status);
  for (auto& [id, end] : ends_) {
    const transport::Link::Traffic sent = end.link->sent();
    const transport::Link::Traffic received = end.link->received();
    status.links.push_back({id, sent.messages, received.messages});
    status.activity.sent_bytes += sent.bytes - std::exchange(end.reported_sent_bytes, sent.bytes);
    status.activity.received_bytes +=
        received.bytes - std::exchange(end.reported_received_bytes, received.bytes);
  }
  report_metrics(status);
  front_end().send(std::move(status));
}

}  // namespace cleave::ranks
