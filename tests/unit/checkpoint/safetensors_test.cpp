#include <numeric>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/temporary_folder.hpp"
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/helpers.hpp"

namespace cleave::checkpoint {
namespace {

using namespace std::string_view_literals;

constexpr const char* kFile = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

/// A file with one pair of float32 values.
std::string file_with(std::string_view tensor) {
  return file_of(
      fmt::format(R"({{"{}": {{"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}}})", tensor));
}

class Safetensors : public testing::Test {
 protected:
  std::unique_ptr<Checkpoint> open() const {
    return open_safetensors(folder.path(), {Json::object(), "config.json"});
  }

  testing::AssertionResult is_refused(std::initializer_list<std::string_view> parts) const {
    return fails_with([this] { open(); }, parts);
  }

  TemporaryFolder folder;
};

TEST_F(Safetensors, ReadsEachTypeAtAnyAlignment) {
  folder.write(kFile, file_of(R"({"__metadata__": {"format": "pt"},
      "half": {"dtype": "F16", "shape": [3, 1, 1], "data_offsets": [9, 15]},
      "mask": {"dtype": "BOOL", "shape": [], "data_offsets": [0, 1]},
      "none": {"dtype": "F32", "shape": [0, 4], "data_offsets": [1, 1]},
      "full": {"dtype": "F32", "shape": [1], "data_offsets": [1, 5]},
      "brain": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [5, 9]}}   )",
                              "\x01"
                              "\0\0\xC0\x3F"
                              "\x80\x3F\0\xC0"
                              "\0\x3C\0\xB8\x01\0"sv));
  const auto checkpoint = open();
  EXPECT_EQ(checkpoint->tensor("full", {1}).read_all(), std::vector{1.5F});
  EXPECT_EQ(checkpoint->tensor("brain", {1, 2}).read_all(), (std::vector{1.0F, -2.0F}));
  EXPECT_EQ(checkpoint->tensor("half", {3, 1, 1}).slice_rows(1, 2).read_all(),
            (std::vector{-0.5F, 0x1p-24F}));
  EXPECT_FALSE(checkpoint->contains("__metadata__"));
  EXPECT_TRUE(fails_with([&] { checkpoint->tensor("mask", {1}); }, {"mask", "BOOL"}));
  EXPECT_TRUE(fails_with([&] { checkpoint->tensor("brain", {2, 1}); }, {"brain", "[1, 2]", "[2, 1]"}));
  EXPECT_TRUE(fails_with([&] { checkpoint->tensor("absent", {1}); }, {"no tensor absent"}));
}

TEST_F(Safetensors, ReadsALongTensorUntilItsFileShrinks) {
  std::vector<float> values(100'000);
  std::iota(values.begin(), values.end(), 0.0F);
  folder.write(kFile, file_of(R"({"w": {"dtype": "F32", "shape": [100000, 1], "data_offsets": [0, 400000]}})",
                              bytes_of(values)));
  const StoredMatrix matrix = open()->tensor("w", {100'000, 1});
  EXPECT_TRUE(matrix.slice_rows(7, 99'993).read_all() == std::vector(values.begin() + 7, values.end()));
  std::filesystem::resize_file(folder.path() / kFile, 200'000);
  EXPECT_TRUE(fails_with([&] { matrix.read_all(); }, {kFile, "ends early"}));
}

TEST_F(Safetensors, RefusesAFileCutShortAtAnyByte) {
  const std::string whole = file_with("w");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    folder.write(kFile, whole.substr(0, size));
    ASSERT_TRUE(is_refused({kFile, "cut short"})) << size;
  }
}

TEST_F(Safetensors, RefusesTensorsThatDoNotFillTheFileExactly) {
  const auto write_with_second_at = [&](int start) {
    folder.write(kFile,
                 file_of(fmt::format(R"({{"a": {{"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}},
      "b": {{"dtype": "F16", "shape": [1], "data_offsets": [{}, {}]}}}})",
                                     start, start + 2)));
  };
  write_with_second_at(3);
  EXPECT_TRUE(is_refused({"b in", kFile, "overlaps"}));
  write_with_second_at(6);
  EXPECT_TRUE(is_refused({"b in", kFile, "bytes that no tensor has"}));
  write_with_second_at(4);
  EXPECT_TRUE(is_refused({kFile, "too long"}));
}

TEST_F(Safetensors, RefusesAMalformedHeader) {
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {std::string(16, '\xFF'), "not a safetensors file"},
      {"<!DOCTYPE html><html></html>", "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {file_of(""), "not valid JSON"},
      {file_of(R"({"w": )"), "not valid JSON"},
      {file_of("{\"\xFF\": 1}"), "not valid JSON"},
      {file_of("[]"), "not a JSON object"},
      {file_of(std::string(100'000, '[')), "levels deep"},
  };
  for (const auto& [bytes, cause] : cases) {
    folder.write(kFile, bytes);
    EXPECT_TRUE(is_refused({kFile, cause}));
  }
}

TEST_F(Safetensors, RefusesAMalformedEntryByName) {
  for (const char* entry : {
           "null",
           "[]",
           "{}",
           R"({"shape": [2], "data_offsets": [0, 8]})",
           R"({"dtype": 32, "shape": [2], "data_offsets": [0, 8]})",
           R"({"dtype": "F32", "data_offsets": [0, 8]})",
           R"({"dtype": "F32", "shape": 2, "data_offsets": [0, 8]})",
           R"({"dtype": "F32", "shape": [2.5], "data_offsets": [0, 8]})",
           R"({"dtype": "F32", "shape": [-1, -2], "data_offsets": [0, 8]})",
           R"({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]})",
           R"({"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]})",
           R"({"dtype": "F32", "shape": [2]})",
           R"({"dtype": "F32", "shape": [2], "data_offsets": [8]})",
           R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 4, 8]})",
           R"({"dtype": "F32", "shape": [2], "data_offsets": [-8, 0]})",
           R"({"dtype": "I64", "shape": [1], "data_offsets": [8, 0]})",
           R"({"dtype": "F32", "shape": [2], "data_offsets": [9223372036854775799, 9223372036854775807]})",
       }) {
    folder.write(kFile, file_of(fmt::format(R"({{"the.weight": {}}})", entry)));
    EXPECT_TRUE(is_refused({kFile, "malformed entry for the.weight"})) << entry;
  }
}

TEST_F(Safetensors, ReadsOnlyTheShardsThatTheIndexLists) {
  folder.write(kIndex, R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  folder.write("1.safetensors", file_with("a"));
  folder.write("consolidated.safetensors", "not read");
  EXPECT_TRUE(is_refused({"cannot open", "2.safetensors"}));
  folder.write("2.safetensors", file_with("a"));
  EXPECT_TRUE(is_refused({"a is in both", "1.safetensors", "2.safetensors"}));
  folder.write("2.safetensors", file_with("b"));
  EXPECT_TRUE(open()->contains("a") && open()->contains("b"));
}

TEST_F(Safetensors, RefusesAMissingOrMalformedIndex) {
  EXPECT_TRUE(is_refused({kFile, kIndex, "--load-format dummy"}));
  for (const char* index : {"[]", "{}", R"({"weight_map": {}})", R"({"weight_map": ["1.safetensors"]})",
                            R"({"weight_map": {"a": 1}})"}) {
    folder.write(kIndex, index);
    EXPECT_TRUE(is_refused({kIndex})) << index;
  }
}

TEST_F(Safetensors, RefusesAShardOutsideItsFolder) {
  folder.write("outside", file_with("a"));
  for (const std::string& shard : {(folder.path() / "outside").string(), std::string("../outside")}) {
    folder.write(std::filesystem::path("model") / kIndex,
                 fmt::format(R"({{"weight_map": {{"a": "{}"}}}})", shard));
    EXPECT_TRUE(
        fails_with([&] { open_safetensors(folder.path() / "model", {Json::object(), "config.json"}); },
                   {"not a file of its folder"}))
        << shard;
  }
}

}  // namespace
}  // namespace cleave::checkpoint
