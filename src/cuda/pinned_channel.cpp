#include "cuda/pinned_channel.hpp"

#include "transport/channel_wrapper.hpp"

namespace cleave::cuda {
namespace {

class PinnedChannel final : public transport::ChannelWrapper {
 public:
  PinnedChannel(std::shared_ptr<Queue> queue, std::shared_ptr<transport::Channel> channel)
      : transport::ChannelWrapper(std::move(channel)), queue_(std::move(queue)), memory_(memory()) {
    check(cudaHostRegister(memory_.data(), memory_.size(), cudaHostRegisterMapped),
          fmt::format("pin a --window-size of {}", format_byte_size(std::ssize(memory_))));
    gpu_memory_ = gpu_address_of(memory_.data());
    queue_->windows().add(gpu_memory_, memory_);
  }

  ~PinnedChannel() override {
    queue_->wait_or_warn();
    queue_->windows().remove(gpu_memory_);
    static_cast<void>(cudaHostUnregister(memory_.data()));
  }

  std::byte* device_address(std::byte* place) const override {
    return gpu_memory_ + (place - memory_.data());
  }

  // Even an empty message must wait: it lets the peer overwrite rows that a kernel may have yet to read.
  void publish_rows(int slot, std::int64_t head_bytes, std::int64_t bytes) override {
    if (queue_->may_use_windows()) queue_->finish();
    transport::ChannelWrapper::publish_rows(slot, head_bytes, bytes);
  }

 private:
  std::shared_ptr<Queue> queue_;
  std::span<std::byte> memory_;
  std::byte* gpu_memory_ = nullptr;
};

}  // namespace

std::shared_ptr<transport::Channel> pin_channel(std::shared_ptr<Queue> queue,
                                                std::shared_ptr<transport::Channel> channel) {
  return std::make_shared<PinnedChannel>(std::move(queue), std::move(channel));
}

}  // namespace cleave::cuda
