#include <cstdlib>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "exchange/rig.hpp"

namespace cleave::exchange {
namespace {

/// Both ends are included. RapidCheck shrinks a failing case towards `low`.
int between(int low, int high, const char* name) { return *rc::gen::inRange(low, high + 1).as(name); }

void is_exact_in_some_shape() {
  RigShape shape;
  shape.format = {between(1, 150, "columns"), static_cast<DType>(between(0, 2, "dtype")),
                  between(0, 1, "int8") == 1};
  shape.experts = between(1, 40, "experts");
  shape.attention_ranks = between(1, 3, "attention ranks");
  shape.ffn_ranks = between(1, 5, "ffn ranks");
  const int per_token = between(1, std::min(shape.experts, 8), "routes of a token");
  shape.slot_routes = per_token + between(0, 1 << between(0, 9, "bits of spare room"), "spare room");
  const int seed = between(0, 1 << 20, "seed");

  std::vector<reference::Batch> batches;
  for (int left = between(1, 6, "batches"); left > 0; --left) {
    const reference::BatchShape batch{between(0, 140, "tokens"), shape.format.cols, shape.experts, per_token,
                                      static_cast<reference::Routing>(between(0, 3, "routing"))};
    const int sender = between(0, shape.attention_ranks - 1, "sender");
    batches.emplace_back(batch, sender, between(0, Rig::kLayers - 1, "layer"), seed + left);
  }
  const std::string mismatches = Rig(shape, seed).exchange(batches).mismatches;
  if (!mismatches.empty()) RC_FAIL(mismatches);
}

TEST(Exchange, IsExactInAnyShapeAndWindow) {
  ::setenv("RC_PARAMS", "seed=1 max_success=300", 0);  // set it yourself for a longer search
  EXPECT_TRUE(rc::check(is_exact_in_some_shape));
}

}  // namespace
}  // namespace cleave::exchange
