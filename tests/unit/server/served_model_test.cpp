#include <gmock/gmock.h>

#include "base/error.hpp"
#include "server/model_folder.hpp"

namespace cleave::server {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(ServedModel, GathersStopTokensFromEveryFile) {
  const ModelFolder folder;
  folder.write("generation_config.json", R"({"eos_token_id": [9, 7, -1]})");
  EXPECT_EQ(folder.load(R"({"eos_token_id": 7})").stop_tokens, (std::vector{kEos, 7, 9}));
  EXPECT_EQ(folder.load(R"({"text_config": {"eos_token_id": [8]}})").stop_tokens,
            (std::vector{kEos, 7, 8, 9}));
  folder.write("tokenizer_config.json", "{}");
  folder.write("special_tokens_map.json", R"({"eos_token": "HI"})");
  EXPECT_EQ(folder.load(R"({"eos_token_id": null})").stop_tokens, (std::vector{7, 9, kHi}));
}

TEST(ServedModel, NamesAMalformedFile) {
  const ModelFolder folder;
  EXPECT_THAT([&] { folder.load(R"({"eos_token_id": "x"})"); },
              ThrowsMessage<Error>(HasSubstr("/config.json")));
  for (const char* text :
       {"{", "[]", R"({"top_p": 2})", R"({"eos_token_id": [1.5]})", R"({"eos_token_id": {"a": 1}})"}) {
    folder.write("generation_config.json", text);
    EXPECT_THAT([&] { folder.load(); }, ThrowsMessage<Error>(HasSubstr("generation_config.json"))) << text;
  }
  folder.remove("generation_config.json");
  folder.write("tokenizer_config.json", R"({"eos_token": 5})");
  EXPECT_THAT([&] { folder.load(); }, ThrowsMessage<Error>(HasSubstr("tokenizer_config.json")));
}

TEST(ServedModel, AnOptionalTokenizerMayBeAbsentButNotBroken) {
  const ModelFolder folder;
  folder.write("tokenizer.json", "{");
  EXPECT_THAT([&] { folder.load("{}", false); }, ThrowsMessage<Error>(HasSubstr("tokenizer.json")));
  folder.remove("tokenizer.json");
  EXPECT_FALSE(folder.load("{}", false).tokenizer);
  EXPECT_THAT([&] { folder.load(); }, ThrowsMessage<Error>(HasSubstr("tokenizer.json")));
}

}  // namespace
}  // namespace cleave::server
