#pragma once

#include <memory>
#include <utility>

#include "transport/channel.hpp"

namespace cleave::transport {

/// Forwards every call to another channel: the base of a decorator that overrides a few.
class ChannelWrapper : public Channel {
 public:
  explicit ChannelWrapper(std::shared_ptr<Channel> inner) : inner_(std::move(inner)) {}

  std::string_view transport() const override { return inner_->transport(); }
  std::string endpoint() const override { return inner_->endpoint(); }
  std::span<std::byte> memory() override { return inner_->memory(); }
  std::span<std::byte> outbox(int slot) override { return inner_->outbox(slot); }
  std::byte* device_address(std::byte* place) const override { return inner_->device_address(place); }
  std::optional<Arrival> receive() override { return inner_->receive(); }
  bool has_arrival() const override { return inner_->has_arrival(); }
  bool is_lost() const override { return inner_->is_lost(); }
  int begin_wait() override { return inner_->begin_wait(); }
  void end_wait(bool readable) override { inner_->end_wait(readable); }

  void publish(int slot, std::int64_t bytes) final { publish_rows(slot, bytes, bytes); }
  void publish_rows(int slot, std::int64_t head_bytes, std::int64_t bytes) override {
    inner_->publish_rows(slot, head_bytes, bytes);
  }

 private:
  std::shared_ptr<Channel> inner_;
};

}  // namespace cleave::transport
