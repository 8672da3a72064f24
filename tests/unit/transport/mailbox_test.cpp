#include "transport/mailbox.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

namespace cleave::transport {
namespace {

constexpr std::int64_t kWindowBytes = 1 << 16;

std::string own_name() { return "cleave-test-" + std::to_string(::getpid()); }

TEST(Mailbox, KeepsWindowsForAnOwnerThatIsBusyAndHandsThemOutByKey) {
  Mailbox mailbox(own_name());
  std::vector<WindowEnd> kept;
  for (std::uint8_t key = 0; key < 100; ++key) {
    auto [ours, theirs] = make_window(kWindowBytes + key);
    Mailbox::post(mailbox.name(), {key}, theirs);
    kept.push_back(std::move(ours));
  }
  EXPECT_FALSE(mailbox.collect({200}).has_value());
  for (std::uint8_t key = 100; key-- > 0;)
    EXPECT_TRUE(is_window_of(mailbox.collect({key}).value_or(WindowEnd{}), kWindowBytes + key));
}

TEST(Mailbox, DropsAWindowWhoseSenderHasLetGo) {
  Mailbox mailbox(own_name());
  Mailbox::post(mailbox.name(), {1}, make_window(kWindowBytes).second);
  EXPECT_FALSE(mailbox.collect({2}).has_value());
  EXPECT_FALSE(mailbox.collect({1}).has_value());
}

TEST(Window, IsRefusedIfItsOtherEndCouldShrinkIt) {
  const WindowEnd sealed = make_window(kWindowBytes).first;
  EXPECT_NE(::ftruncate(sealed.memory.number(), 1), 0);
  const WindowEnd unsealed{FileDescriptor(::memfd_create("unsealed", MFD_CLOEXEC))};
  ASSERT_EQ(::ftruncate(unsealed.memory.number(), kWindowBytes), 0);
  EXPECT_FALSE(is_window_of(unsealed, kWindowBytes));
}

}  // namespace
}  // namespace cleave::transport
