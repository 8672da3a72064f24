#include "base/sha256.hpp"

#include <gtest/gtest.h>

namespace cleave {
namespace {

TEST(HmacSha256, MatchesRfc4231) {
  EXPECT_TRUE(
      hmac_sha256("Jefe", "what do ya want for nothing?").starts_with("\x5b\xdc\xc1\x46\xbf\x60\x75\x4e"));
}

}  // namespace
}  // namespace cleave
