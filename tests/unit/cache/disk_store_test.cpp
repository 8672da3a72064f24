#include "cache/disk_store.hpp"

#include <fstream>
#include <set>
#include <thread>

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "base/temporary_folder.hpp"

namespace cleave::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kFileBytes = 4096;
constexpr std::size_t kPayloadBytes = 4000;

std::vector<Digest> chain_of(int pages, std::string_view cache_namespace) {
  const std::vector<TokenId> tokens(pages);
  std::vector<Digest> chain;
  extend_digests(chain, "", {cache_namespace, tokens}, /*page_tokens=*/1);
  return chain;
}

std::vector<std::byte> payload_of(const Digest& name) {
  std::vector<std::byte> payload(kPayloadBytes);
  for (std::size_t at = 0; at < payload.size(); ++at) payload[at] = static_cast<std::byte>(name[at % 31]);
  return payload;
}

void write_chain(DiskStore& store, const std::vector<Digest>& chain) {
  for (Digest parent; const Digest& name : chain)
    store.write(name, std::exchange(parent, name), payload_of(name));
}

bool reads_back(const DiskStore& store, const Digest& name) {
  std::vector<std::byte> payload(kPayloadBytes);
  return store.read(name, payload) && payload == payload_of(name);
}

class Disk : public testing::Test {
 protected:
  DiskStore open(int max_entries) const {
    DiskStore store({temporary.path(), max_entries * kFileBytes});
    store.open();
    return store;
  }

  fs::path path_of(const Digest& name) const { return folder / (to_hex(name) + ".kv"); }

  int entries() const {
    return static_cast<int>(std::count_if(fs::directory_iterator(folder), {},
                                          [](const auto& file) { return file.path().extension() == ".kv"; }));
  }

  TemporaryFolder temporary;
  fs::path folder = temporary.path() / "prefixes";
};

TEST(Digests, DependOnTheScopeTheNamespaceAndAllEarlierTokens) {
  const auto last_of = [](std::string_view scope, std::string_view cache_namespace, TokenId first) {
    std::vector<Digest> chain;
    extend_digests(chain, scope, {cache_namespace, std::vector<TokenId>{first, 2, 3, 4, 5}}, 2);
    EXPECT_EQ(chain.size(), 2U);
    return chain.back();
  };
  const std::set<Digest> digests = {last_of("a", "b", 1), last_of("ab", "", 1), last_of("", "ab", 1),
                                    last_of("a", "b", 0), last_of("a", "b", 1)};
  EXPECT_EQ(digests.size(), 4U);
}

TEST_F(Disk, PassesOverAnEntryWithAnyByteChangedOrMissing) {
  DiskStore store = open(10);
  const std::vector<Digest> chain = chain_of(1, "");
  for (int at = 0; at < 4064; at += at < 64 ? 1 : 333) {
    write_chain(store, chain);
    ASSERT_TRUE(reads_back(store, chain[0]));
    std::fstream file(path_of(chain[0]), std::ios::in | std::ios::out | std::ios::binary);
    const auto byte = static_cast<char>(file.seekg(at).peek() ^ 1);
    file.seekp(at).put(byte).flush();
    std::vector<std::byte> payload(kPayloadBytes);
    EXPECT_FALSE(store.read(chain[0], payload)) << at;
    EXPECT_FALSE(store.contains(chain[0]));

    write_chain(store, chain);
    fs::resize_file(path_of(chain[0]), at);
    EXPECT_FALSE(store.read(chain[0], payload)) << at;
  }
}

TEST_F(Disk, PassesOverAnotherEntrysFileAndAPipe) {
  DiskStore store = open(10);
  const std::vector<Digest> chain = chain_of(2, "");
  write_chain(store, chain);
  fs::rename(path_of(chain[0]), path_of(chain[1]));
  ASSERT_EQ(::mkfifo(path_of(chain[0]).c_str(), 0600), 0);
  for (std::vector<std::byte> payload(kPayloadBytes); const Digest& name : chain)
    EXPECT_FALSE(store.read(name, payload));
  EXPECT_EQ(entries(), 0);
}

TEST_F(Disk, EvictsTheLeastRecentlyUsedChainFromItsEnd) {
  DiskStore store = open(20);
  const auto first = chain_of(8, "a"), second = chain_of(8, "b"), third = chain_of(8, "c");
  write_chain(store, first);
  write_chain(store, second);
  store.use(first);
  write_chain(store, third);
  EXPECT_EQ(store.use(first), 8);
  EXPECT_EQ(store.use(third), 8);
  EXPECT_EQ(store.use(second), entries() - 16) << "none is left that cannot be reached";
  EXPECT_TRUE(entries() >= 18 && entries() <= 20);
}

TEST_F(Disk, KeepsTheBeginningOfAChainThatDoesNotFit) {
  DiskStore store = open(20);
  const auto chain = chain_of(100, "");
  write_chain(store, chain);
  EXPECT_GE(store.use(chain), 17);
  EXPECT_EQ(store.use(chain), entries());
  EXPECT_LE(entries(), 20);
}

TEST_F(Disk, HoldsOneLimitForAllWritersAndALowerOneAtTheNextStart) {
  std::vector<std::jthread> writers;
  for (const char* name : {"a", "b", "c"}) {
    writers.emplace_back([this, name] {
      DiskStore store = open(30);
      for (int chain = 0; chain < 10; ++chain) write_chain(store, chain_of(5, name + std::to_string(chain)));
    });
  }
  writers.clear();
  EXPECT_TRUE(entries() > 20 && entries() <= 30);
  std::ofstream(folder / "notes.txt") << "mine";
  open(7);
  EXPECT_EQ(entries(), 7);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST_F(Disk, GoesOnAfterItsFolderIsRemoved) {
  DiskStore store = open(10);
  const auto chain = chain_of(3, "");
  write_chain(store, chain);
  fs::remove_all(folder);
  EXPECT_EQ(store.use(chain), 0);
  write_chain(store, chain);
  EXPECT_TRUE(reads_back(store, chain[2]));
}

TEST_F(Disk, NeitherReadsNorWritesAFolderThatOthersCanEnter) {
  DiskStore store = open(10);
  const auto chain = chain_of(1, "");
  write_chain(store, chain);
  fs::permissions(folder, fs::perms::group_exec, fs::perm_options::add);
  EXPECT_FALSE(reads_back(store, chain[0]));
  EXPECT_THROW(write_chain(store, chain_of(1, "other")), Error);
}

}  // namespace
}  // namespace cleave::cache
