#include <cstdlib>

#include "cuda/backend.hpp"
#include "cuda/nvshmem/channel.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::cuda {
namespace {

/// A member's region for a peer has the peer's number within its role.
class NvshmemFabric final : public transport::Fabric {
 public:
  NvshmemFabric(std::shared_ptr<Queue> queue, transport::FabricMember membership)
      : queue_(std::move(queue)), own_(std::move(membership)) {
    if (own_.member == 0) own_.id = NvshmemGroup::make_id();
  }

  std::string id() const override { return own_.id; }

  void join(OnExit on_exit) override {
    auto group = std::make_shared<NvshmemGroup>(own_.id, own_.member, own_.members, std::move(on_exit));
    window_ = std::make_shared<SymmetricWindow>(std::move(group), queue_->gpu(), own_.windows(),
                                                transport::slot_bytes_in(own_.window_bytes));
  }

  std::shared_ptr<transport::Channel> open(int peer) override {
    if (peer < 0 || peer >= own_.members || is_ffn(peer) == is_ffn(own_.member))
      throw Error("member {} of the NVSHMEM group is no rank of the other role", peer);
    return open_nvshmem_channel(window_, queue_, {peer, within_role(peer), within_role(own_.member)});
  }

 private:
  bool is_ffn(int member) const { return member < own_.ffn_ranks; }
  int within_role(int member) const { return is_ffn(member) ? member : member - own_.ffn_ranks; }

  std::shared_ptr<Queue> queue_;
  transport::FabricMember own_;
  std::shared_ptr<SymmetricWindow> window_;
};

}  // namespace

void require_nvshmem() {}

void configure_nvshmem(const transport::FabricMember& membership) {
  const auto set_default = [](const char* name, const std::string& value) {
    ::setenv(name, value.c_str(), /*replace=*/0);
  };
  // For GPUs on which its heap cannot grow.
  set_default("NVSHMEM_SYMMETRIC_SIZE", std::to_string(membership.all_window_bytes() + kMiB));
  set_default("NVSHMEM_DISABLE_NCCL", "1");
  // That thread would spin for ever, and only a network needs it.
  set_default("NVSHMEM_DISABLE_LOCAL_ONLY_PROXY", "1");
  if (!membership.is_on_one_machine) return;
  set_default("NVSHMEM_REMOTE_TRANSPORT", "none");
  set_default("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo");
}

std::unique_ptr<transport::Fabric> make_nvshmem_fabric(const Gpu& gpu, transport::FabricMember membership) {
  return std::make_unique<NvshmemFabric>(gpu.queue(), std::move(membership));
}

}  // namespace cleave::cuda
