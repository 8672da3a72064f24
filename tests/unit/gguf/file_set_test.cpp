#include "gguf/file_set.hpp"

#include <fstream>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/temporary_folder.hpp"
#include "gguf/file_builder.hpp"

namespace cleave::gguf {
namespace {

namespace fs = std::filesystem;

/// Three parts. As is common, the first has no tensor.
class SplitSet : public testing::Test {
 protected:
  SplitSet() {
    write(1, part(0).text("general.name", "m").header());
    write(2, part(1).tensor("a", {8}, 0, 0).file(32));
    write(3, part(2).tensor("b", {8}, 0, 0).file(32));
  }

  static FileBuilder part(int index, int count = 3, int tensors = 2) {
    return FileBuilder()
        .integer("split.no", index)
        .integer("split.count", count)
        .integer("split.tensors.count", tensors);
  }
  fs::path path(int number) const { return folder_.path() / fmt::format("m-{:05}-of-00003.gguf", number); }
  void write(int number, const std::string& bytes) const { std::ofstream(path(number)) << bytes; }

  static void expect_refusal(const fs::path& named, const std::string& cause) {
    EXPECT_THAT([&] { FileSet(named).check_complete(); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(SplitSet, OpensByAnyPart) {
  for (const int number : {1, 2, 3}) {
    const FileSet files(path(number));
    files.check_complete();
    EXPECT_EQ(files.metadata().get<std::string>("general.name"), "m");
    EXPECT_EQ(files.tensors().at("a").file->path(), path(2));
    EXPECT_EQ(files.tensors().at("b").file->path(), path(3));
    EXPECT_EQ(files.find("c"), nullptr);
  }
}

TEST_F(SplitSet, TellsToJoinAFileThatWasCutIntoPieces) {
  const fs::path piece = path(1).replace_filename("m.gguf.part1of2");
  std::ofstream(piece) << FileBuilder().tensor("a", {8}, 0, 0).file(16);
  expect_refusal(piece, "join its pieces");
}

TEST_F(SplitSet, NamesAMissingPart) {
  fs::remove(path(2));
  expect_refusal(path(3), "m-00002-of-00003.gguf is missing");
}

TEST_F(SplitSet, NamesACutPartOnlyWhenItsTensorsAreNeeded) {
  fs::resize_file(path(3), fs::file_size(path(3)) - 1);
  EXPECT_EQ(FileSet(path(1)).tensors().size(), 2);
  expect_refusal(path(1), "m-00003-of-00003.gguf is cut short");
}

TEST_F(SplitSet, NamesAForeignPart) {
  const auto expect_refused = [&](const FileBuilder& third, const std::string& cause) {
    write(3, third.file(32));
    expect_refusal(path(1), cause);
  };
  expect_refused(part(1),
                 "m-00003-of-00003.gguf is not from this split set: its header says that it is part 2 of 3");
  expect_refused(part(2, 4), "it is part 3 of 4");
  expect_refused(FileBuilder(), "it is part 1 of 1");
  expect_refused(part(2, 3, 5), "m-00003-of-00003.gguf is not from the same split set");
  expect_refused(part(2).tensor("a", {8}, 0, 0),
                 "m-00003-of-00003.gguf has the tensor a, which is already in");
  expect_refused(part(2), "is 2, but the parts hold 1 tensor");
}

TEST_F(SplitSet, TellsARenamedPartFromAMergedSet) {
  const fs::path renamed = path(1).replace_filename("model");
  fs::rename(path(2), renamed);
  EXPECT_TRUE(is_gguf(renamed));
  expect_refusal(renamed, "is part 2 of 3 of a split set");
  std::ofstream(renamed) << part(0, 0).tensor("a", {8}, 0, 0).file(32);
  EXPECT_EQ(FileSet(renamed).tensors().size(), 1);
}

TEST(PartNames, AreOnlyThoseThatLlamaCppWrites) {
  EXPECT_THAT(part_names("a/m-00002-of-00002.gguf"),
              testing::ElementsAre("a/m-00001-of-00002.gguf", "a/m-00002-of-00002.gguf"));
  for (const char* name : {"m.gguf", "m-00003-of-00002.gguf", "m-00000-of-00002.gguf", "m-1-of-2.gguf",
                           "m_00001-of-00002.gguf", "m-00001-of-00002.json"})
    EXPECT_THAT(part_names(name), testing::ElementsAre(name));
}

}  // namespace
}  // namespace cleave::gguf
