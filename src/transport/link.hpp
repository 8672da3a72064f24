#pragma once

#include <functional>
#include <string>
#include <utility>

#include "transport/channel_wrapper.hpp"

namespace cleave::transport {

/// A channel that counts its traffic, and that any of its users can cut (mark as lost) for all of them. Its
/// memory lives until the last user releases it, so running work can finish and a late write does no harm.
class Link final : public ChannelWrapper {
 public:
  static constexpr const char* kOtherEndGone = "the other end has gone";

  struct Traffic {
    std::int64_t messages = 0;
    std::int64_t bytes = 0;
  };

  /// Whether a message's size must stay out of the byte counts, which are published as metrics.
  using IsSecret = std::function<bool(std::span<const std::byte>)>;

  explicit Link(std::shared_ptr<Channel> channel, IsSecret is_secret = {})
      : ChannelWrapper(std::move(channel)), is_secret_(std::move(is_secret)) {}

  void cut(std::string cause) {
    if (!cause_) cause_ = std::move(cause);
  }
  std::string cause_of_loss() const { return cause_.value_or(kOtherEndGone); }
  Traffic sent() const { return sent_; }
  Traffic received() const { return received_; }

  bool has_arrival() const override { return !cause_ && ChannelWrapper::has_arrival(); }
  bool is_lost() const override { return cause_ || ChannelWrapper::is_lost(); }

  void publish_rows(int slot, std::int64_t head_bytes, std::int64_t bytes) override {
    if (cause_) return;
    count(outbox(slot).first(bytes), sent_);
    ChannelWrapper::publish_rows(slot, head_bytes, bytes);
  }

  std::optional<Arrival> receive() override {
    const std::optional<Arrival> arrival = cause_ ? std::nullopt : ChannelWrapper::receive();
    if (arrival) count(arrival->bytes, received_);
    return arrival;
  }

 private:
  void count(std::span<const std::byte> message, Traffic& traffic) const {
    ++traffic.messages;
    if (!is_secret_ || !is_secret_(message)) traffic.bytes += std::ssize(message);
  }

  IsSecret is_secret_;
  std::optional<std::string> cause_;
  Traffic sent_;
  Traffic received_;
};

}  // namespace cleave::transport
