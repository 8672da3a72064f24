#include "gguf/header.hpp"

#include <cstring>
#include <limits>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "gguf/file_builder.hpp"
#include "gguf/tokens.hpp"

namespace cleave::gguf {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::uint32_t kF32 = 0;
constexpr std::uint32_t kQ4K = 12;
constexpr std::uint64_t kHuge = std::numeric_limits<std::uint64_t>::max();

Header parse(const std::string& bytes) {
  return read_header({"m.gguf", std::ssize(bytes), [&](std::int64_t offset, std::span<std::byte> out) {
                        std::memcpy(out.data(), bytes.data() + offset, out.size());
                      }});
}

void expect_refusal(const std::string& bytes, const std::string& cause) {
  EXPECT_THAT([&] { parse(bytes); },
              ThrowsMessage<Error>(testing::AllOf(HasSubstr(cause), HasSubstr("m.gguf"))));
}

FileBuilder every_kind_of_value() {
  FileBuilder file;
  file.key("u8", ValueType::u8, "\xFF").key("i8", ValueType::i8, "\xFF").key("yes", ValueType::boolean, "\1");
  file.key("u16", ValueType::u16, "\xFE\xFF").key("i16", ValueType::i16, "\xFE\xFF");
  file.key("u32", ValueType::u32, "\xFF\xFF\xFF\xFF").integer("i32", -3);
  file.key("u64", ValueType::u64, FileBuilder::bytes_of(kHuge))
      .key("i64", ValueType::i64, FileBuilder::bytes_of(kHuge));
  file.key("f32", ValueType::f32, FileBuilder::bytes_of(0.5F))
      .key("f64", ValueType::f64, FileBuilder::bytes_of(0.1));
  return file.text("text", "é")
      .texts("texts", {"a", "", "bc"})
      .numbers<std::int16_t>("list", ValueType::i16, {1, -2});
}

TEST(Metadata, ReadsEachValueAsAnyTypeThatHoldsIt) {
  const Metadata metadata = parse(every_kind_of_value().header()).metadata;
  std::vector<std::int64_t> integers;
  for (const char* key : {"u8", "i8", "u16", "i16", "u32", "i32", "i64"})
    integers.push_back(metadata.get<std::int64_t>(key));
  EXPECT_THAT(integers, ElementsAre(255, -1, 65534, -2, 4294967295, -3, -1));
  EXPECT_TRUE(metadata.get<bool>("yes"));
  EXPECT_EQ(metadata.get<double>("f32"), 0.5);
  EXPECT_EQ(metadata.get<double>("f64"), 0.1);
  EXPECT_EQ(metadata.get<float>("i32"), -3);
  EXPECT_EQ(metadata.get<std::string>("text"), "é");
  EXPECT_THAT(metadata.get_array<std::string_view>("texts"), ElementsAre("a", "", "bc"));
  EXPECT_THAT(metadata.get_array<int>("list"), ElementsAre(1, -2));
  EXPECT_EQ(metadata.find<int>("absent"), std::nullopt);
  EXPECT_EQ(metadata.get_or("absent", 7), 7);
}

TEST(Metadata, NamesTheKeyAndTheFileOfAWrongType) {
  const Metadata metadata = parse(every_kind_of_value().header()).metadata;
  const auto says = [](const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); };
  EXPECT_THAT([&] { metadata.get<int>("absent"); }, says("m.gguf lacks the key absent"));
  EXPECT_THAT([&] { metadata.get<int>("u32"); }, says("u32 in m.gguf must be an integer that fits 32 bits"));
  EXPECT_THAT([&] { metadata.get<std::int64_t>("u64"); }, says("fits 64 bits"));
  EXPECT_THAT([&] { metadata.find<int>("f32"); }, says("must be an integer"));
  EXPECT_THAT([&] { metadata.get<double>("text"); }, says("must be a number"));
  EXPECT_THAT([&] { metadata.get<bool>("u8"); }, says("true or false"));
  EXPECT_THAT([&] { metadata.get<int>("list"); }, says("not an array"));
  EXPECT_THAT([&] { metadata.get_array<int>("i32"); }, says("must be an array"));
  EXPECT_THAT([&] { metadata.get_array<std::string>("list"); }, says("must be a string"));
}

TEST(Header, PlacesTensorsAfterThePaddingWithoutTheirBytes) {
  const std::string bytes = FileBuilder()
                                .integer("general.alignment", 256)
                                .tensor("b", {512, 3, 2}, kQ4K, 256)
                                .tensor("a", {}, kF32, 0)
                                .header(2);
  const Header header = parse(bytes);
  EXPECT_EQ(header.bytes, std::ssize(bytes));
  ASSERT_EQ(header.tensors.size(), 2);
  const TensorInfo &a = header.tensors[0], &b = header.tensors[1];
  EXPECT_THAT(a.shape, ElementsAre(1));
  EXPECT_THAT(b.shape, ElementsAre(2, 3, 512));
  EXPECT_THAT((std::vector{a.offset, a.bytes, b.offset, b.bytes, b.row_bytes()}),
              ElementsAre(256, 4, 512, 1728, 288));
}

TEST(Header, IsCutShortAtEveryLength) {
  const std::string bytes = every_kind_of_value().tensor("a", {4, 2}, kF32, 0).header();
  for (std::size_t size = 0; size < bytes.size(); ++size)
    expect_refusal(bytes.substr(0, size), "is cut short");
}

TEST(Header, RefusesOtherFormats) {
  expect_refusal("<html>Not found</html>", "is not a GGUF file");
  expect_refusal(FileBuilder().header(1), "version 1");
  expect_refusal(FileBuilder().header(3 << 24), "big-endian");
}

TEST(Header, RefusesBadValues) {
  expect_refusal(FileBuilder().header().replace(8, 8, 8, '\xFF'), "tensors, and the limit");
  expect_refusal(FileBuilder().header().replace(16, 8, 8, '\xFF'), "keys, and the limit");
  expect_refusal(FileBuilder().key("k", ValueType::string, FileBuilder::bytes_of(kHuge)).header(), "256 MiB");
  expect_refusal(FileBuilder().array("k", ValueType::u64, kHuge / 8 + 2, "12345678").header(),
                 "elements in k");
  expect_refusal(FileBuilder().array("k", ValueType::array, 0, "").header(), "array of arrays");
  expect_refusal(FileBuilder().key("k\n\xFF", ValueType{13}, "").header(),
                 "k?\uFFFD has the unknown type 13");
  expect_refusal(FileBuilder().integer("k", 1).integer("k", 1).header(), "the key k twice");
  for (const int alignment : {0, -32, 48})
    expect_refusal(FileBuilder().integer("general.alignment", alignment).header(), "a power of two");
}

TEST(Header, RefusesBadTensors) {
  const auto with = [](const std::vector<std::uint64_t>& extents, std::uint32_t type, std::uint64_t offset) {
    return FileBuilder().tensor("first", {9}, kF32, 0).tensor("t", extents, type, offset).header();
  };
  expect_refusal(with({1, 1, 1, 1, 1}, kF32, 64), "5 dimensions for t");
  expect_refusal(with({1, 0}, kF32, 64), "t has a dimension of 0");
  expect_refusal(with({1ULL << 32, 1ULL << 32}, kF32, 64), "along a dimension of t");
  expect_refusal(with({128, 2}, kQ4K, 64), "rows of 128 values, but a block of Q4_K has 256");
  expect_refusal(with({1}, kF32, kHuge - 31), "bytes before t");
  expect_refusal(with({1}, kF32, 36), "t is not aligned to 32 bytes");
  expect_refusal(with({1}, kF32, 32), "t overlaps");
  expect_refusal(with({256}, 19, 64), "the type IQ1_S, which Cleave does not read");
  expect_refusal(with({256}, 31, 64), "Q4_0_4_4 (retired)");
  expect_refusal(with({256}, 144, 64), "IQ4_KS (ik_llama.cpp's own)");
  expect_refusal(with({256}, 77, 64), "the type number 77");
}

TEST(Tokens, EndAReplyByTheirRoleOrTheirText) {
  FileBuilder file;
  file.texts("tokenizer.ggml.tokens",
             {"</s>", "<|im_end|>", "<|im_start|>", "<|user|>", "<|observation|>", "end"});
  file.numbers<std::int32_t>("tokenizer.ggml.token_type", ValueType::i32, {1, 3, 3, 3, 3, 1});
  file.integer("tokenizer.ggml.eos_token_id", 5).integer("tokenizer.ggml.eot_token_id", 3);
  file.integer("tokenizer.ggml.eom_token_id", 4).integer("tokenizer.ggml.fim_pad_token_id", 6);
  EXPECT_THAT(Tokens(parse(file.header()).metadata).end_of_generation(),
              testing::UnorderedElementsAre(1, 3, 4, 5));
}

}  // namespace
}  // namespace cleave::gguf
