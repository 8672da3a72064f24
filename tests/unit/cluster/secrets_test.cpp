#include "cluster/secrets.hpp"

#include <gtest/gtest.h>

namespace cleave {
namespace {

TEST(Secrets, DerivesKeysAsRfc4231Does) {
  EXPECT_TRUE(
      derive_key("Jefe", "what do ya want for nothing?").starts_with("\x5b\xdc\xc1\x46\xbf\x60\x75\x4e"));
}

}  // namespace
}  // namespace cleave
