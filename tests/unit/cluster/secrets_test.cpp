#include "cluster/secrets.hpp"

#include <gtest/gtest.h>

namespace cleave {
namespace {

TEST(Secrets, SignsAsRfc4231Does) {
  EXPECT_TRUE(sign("Jefe", "what do ya want for nothing?").starts_with("\x5b\xdc\xc1\x46\xbf\x60\x75\x4e"));
}

TEST(Secrets, OpensOnlyTheNextMessageUnchanged) {
  const std::string key = sign("token", "key");
  Cipher sender(key);
  const std::string first = sender.seal("first");
  const std::string second = sender.seal("");
  Cipher receiver(key);
  EXPECT_EQ(receiver.open(first), "first");
  EXPECT_EQ(receiver.open(second), "");
  EXPECT_FALSE(receiver.open(second));

  EXPECT_FALSE(Cipher(key).open(second));
  EXPECT_FALSE(Cipher(sign("another", "key")).open(first));
  for (std::size_t i = 0; i < first.size(); ++i) {
    std::string changed = first;
    changed[i] ^= 1;
    EXPECT_FALSE(Cipher(key).open(changed));
    EXPECT_FALSE(Cipher(key).open(first.substr(0, i)));
  }
}

}  // namespace
}  // namespace cleave
