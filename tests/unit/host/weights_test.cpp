#include <limits>
#include <random>

#include <gmock/gmock.h>

#include "base/temporary_folder.hpp"
#include "checkpoint/helpers.hpp"
#include "host/fingerprint.hpp"
#include "host/weights/outline.hpp"
#include "host/weights/weight_server.hpp"
#include "host/weights/weight_store.hpp"

namespace cleave::host {
namespace {

using checkpoint::fails_with;
using protocol::WeightRequest;
using testing::HasSubstr;

TEST(Pieces, TileATensorAndNeverSpanTwoExperts) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t experts = 1 + random() % 9;
    const std::int64_t expert_bytes = 4096 + random() % (3 * Piece::kMaxBytes);
    const checkpoint::TensorEntry stack{
        .name = "w", .shape = {experts, 1, expert_bytes}, .bytes = experts * expert_bytes};
    std::int64_t end = 0;
    for (const Piece& piece : pieces_of(stack, 0, stack.bytes)) {
      ASSERT_EQ(piece.first_byte, std::exchange(end, end + piece.bytes));
      ASSERT_LE(piece.bytes, Piece::kMaxBytes);
      ASSERT_EQ(piece.first_byte / expert_bytes, (end - 1) / expert_bytes);
      ASSERT_EQ(piece_at(stack, piece.first_byte + random() % piece.bytes), piece);
    }
    ASSERT_EQ(end, stack.bytes);
  }
}

class ServedWeights : public testing::Test {
 protected:
  ServedWeights() {
    folder.write("config.json", "{}");
    folder.write("notes.txt", "private");
    write_weights("12345678");
    pin_files(model, model.read_config());
    server = std::make_unique<WeightServer>(model);
    outline = server->answer({}, bytes).outline;
  }

  void write_weights(std::string_view values) const {
    constexpr std::string_view kHeader = R"({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})";
    folder.write("model.safetensors", checkpoint::file_of(kHeader, values));
  }

  protocol::WeightReply ask(WeightRequest::Subject subject) {
    return server->answer({weights_id_of(outline), std::move(subject)}, bytes);
  }

  TemporaryFolder folder;
  protocol::ModelSource model{folder.path()};
  std::unique_ptr<WeightServer> server;
  protocol::Outline outline;
  std::string bytes;
};

TEST_F(ServedWeights, AreOnlyTheModelsTensorsAndHeaders) {
  EXPECT_THAT(outline.files,
              testing::ElementsAre(testing::Key("config.json"),
                                   testing::Pair("model.safetensors", testing::EndsWith("}}"))));
  EXPECT_EQ(ask(Piece{"w", 0, 8}).refusal, "");
  EXPECT_EQ(bytes, "12345678");
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  for (const Piece& piece : std::vector<Piece>{{"notes.txt", 0, 7},
                                               {"../config.json", 0, 2},
                                               {"w", -8, 8},
                                               {"w", 0, 9},
                                               {"w", 8, 0},
                                               {"w", 0, -1},
                                               {"w", kMost, kMost}}) {
    EXPECT_THAT(ask(piece).refusal, HasSubstr("has no"));
    EXPECT_EQ(bytes, "");
  }
  for (const std::int64_t matrix : {std::int64_t{-1}, std::int64_t{1}, kMost})
    EXPECT_THAT(ask(WeightRequest::ForHash{"w", matrix}).refusal, HasSubstr("has no matrix"));
  EXPECT_THAT(server->answer({"another", Piece{"w", 0, 8}}, bytes).refusal, HasSubstr("another model"));
}

TEST_F(ServedWeights, AreAnotherModelIfTheirBytesDifferUnderTheSameStamps) {
  write_weights("87654321");
  protocol::Outline other = WeightServer(model).answer({}, bytes).outline;
  other.stamps = outline.stamps;
  EXPECT_NE(weights_id_of(other), weights_id_of(outline));
}

TEST(Outlines, StayInsideTheirFolder) {
  const TemporaryFolder folder;
  const std::string outside = folder.path() / "outside";
  for (const std::string& name :
       std::vector<std::string>{"../../outside", outside, "a/../../../outside", ""}) {
    EXPECT_TRUE(fails_with([&] { write_outline({.files = {{name, "x"}}}, folder.path() / "cache"); },
                           {"not inside"}));
  }
  EXPECT_TRUE(fails_with([&] { write_outline({.gguf_file = outside}, folder.path()); }, {"lacks its file"}));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

class Stores : public testing::Test {
 protected:
  /// With room for two pieces.
  WeightStore joined(char id) const {
    WeightStore store({.cache = {folder.path(), 2 * 4096}, .weights_id = std::string(32, id)});
    store.open({});
    return store;
  }

  TemporaryFolder folder;
  const Piece first{"a", 0, 1}, second{"b", 0, 1}, third{"c", 0, 1};
};

TEST_F(Stores, EvictOnlyModelsThatNoHostFollows) {
  std::optional<WeightStore> old = joined('a');
  old->save(first, "1");
  old->save(second, "2");
  const WeightStore current = joined('b');
  EXPECT_TRUE(fails_with([&] { current.save(first, "3"); }, {"limit of 8", "--weight-cache-disk"}));
  EXPECT_EQ(old->load(first), "1");
  old.reset();
  current.save(first, "3");
  EXPECT_EQ(current.load(first), "3");
  EXPECT_EQ(joined('a').load(first), std::nullopt);
}

TEST_F(Stores, CountAPieceThatReplacesAnEmptyFile) {
  joined('a').save(first, "1");
  std::filesystem::resize_file(
      folder.path() / ("v1-" + std::string(32, 'a')) / fmt::format("{:016x}", key_of(first)), 0);
  WeightStore store = joined('a');
  store.pin();
  EXPECT_FALSE(store.touch(first));
  store.save(first, "1");
  store.save(second, "2");
  EXPECT_TRUE(fails_with([&] { store.save(third, "3"); }, {"limit"}));
}

TEST_F(Stores, KeepAPinnedModelWhateverAnotherCommandsLimit) {
  WeightStore store = joined('a');
  store.save(first, "1");
  store.pin();
  WeightStore({.cache = {folder.path(), 0}, .weights_id = std::string(32, 'a')}).open({});
  EXPECT_EQ(store.load(first), "1");
}

TEST_F(Stores, EvictPiecesThatNoRankHasNeededSinceTheLastJoin) {
  joined('a').save(first, "1");
  joined('a').save(second, "2");
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder.path()))
    std::filesystem::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  const WeightStore store = joined('a');
  EXPECT_TRUE(store.touch(first));
  store.save(third, "3");
  EXPECT_EQ(store.load(first), "1");
  EXPECT_EQ(store.load(second), std::nullopt);
  EXPECT_TRUE(fails_with([&] { store.save(second, "2"); }, {"limit"}));
}

}  // namespace
}  // namespace cleave::host
