#include "host/batch_queue.hpp"

#include <numeric>

#include <gmock/gmock.h>

namespace cleave::host {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Batches : public testing::Test {
 protected:
  static constexpr int kPlaces = 32;

  void add(RequestId first, int size, std::size_t grammar_bytes = 0) {
    queue.add(first, std::vector<Engine::Submission>(size, {{.grammar = std::string(grammar_bytes, 'g')}}));
  }

  std::vector<RequestId> release() {
    std::vector<RequestId> ids;
    for (const auto& [id, submission] : queue.release()) ids.push_back(id);
    return ids;
  }

  BatchQueue queue{kPlaces};
};

TEST_F(Batches, OneThatFitsRunsWhole) {
  add(0, kPlaces);
  std::vector<RequestId> in_order(kPlaces);
  std::iota(in_order.begin(), in_order.end(), 0);
  EXPECT_EQ(release(), in_order);
  EXPECT_EQ(queue.held(), 0);
}

TEST_F(Batches, ALargerOneLeavesAPlaceForANewcomer) {
  add(0, 100);
  EXPECT_EQ(release().size(), kPlaces - 1);
  EXPECT_EQ(queue.held(), 69);
  add(100, 1);
  EXPECT_THAT(release(), ElementsAre(100));
  queue.remove(5);
  EXPECT_THAT(release(), IsEmpty());
  queue.remove(100);
  EXPECT_THAT(release(), ElementsAre(31));
}

TEST_F(Batches, FreedPlacesGoToTheOneThatHasFewest) {
  add(0, 100);
  release();
  add(100, 100);
  EXPECT_THAT(release(), ElementsAre(100, 101, 102, 103));
  for (RequestId id = 0; id < 10; ++id) queue.remove(id);
  EXPECT_THAT(release(), ElementsAre(104, 105, 106, 107, 108, 109));
  for (RequestId id = 10; id < 25; ++id) queue.remove(id);
  const std::vector<RequestId> ids = release();
  EXPECT_EQ(ids.size(), 15);
  EXPECT_EQ(std::ranges::count_if(ids, [](RequestId id) { return id < 100; }), 10);  // 16 and 15 places
}

TEST_F(Batches, SingleRequestsAreNeverHeldAndStarveNoBatch) {
  for (RequestId id = 0; id < 100; ++id) add(id, 1);
  EXPECT_EQ(release().size(), 100);
  add(100, 10);
  EXPECT_THAT(release(), ElementsAre(100, 101, 102, 103));
  queue.remove(101);
  EXPECT_THAT(release(), ElementsAre(104));
}

TEST_F(Batches, ARemovedRequestIsNeverReleased) {
  add(10, 3);
  for (const RequestId id : {11, 11, 5, 50}) queue.remove(id);
  EXPECT_EQ(queue.held(), 2);
  EXPECT_THAT(release(), ElementsAre(10, 12));
}

TEST_F(Batches, LargeRequestsComeOneAtATime) {
  add(0, 3, 2 << 20);
  EXPECT_THAT(release(), ElementsAre(0));
  add(3, 1);
  EXPECT_THAT(release(), ElementsAre(3, 1));
  EXPECT_EQ(queue.take_all().size(), 1);
  EXPECT_EQ(queue.held(), 0);
}

}  // namespace
}  // namespace cleave::host
