#include <fstream>

#include <gtest/gtest.h>

#include "base/temporary_folder.hpp"
#include "checkpoint/gguf/key_translator.hpp"
#include "gguf/file_builder.hpp"

namespace cleave::checkpoint {
namespace {

/// The config of a `deepseek2` file with only the keys of an old converter, and then `more`.
Json config_of_old_file(int hidden_size, int experts, std::vector<std::pair<std::string, int>> more = {}) {
  more.insert(more.end(), {{"block_count", 1},
                           {"context_length", 4096},
                           {"embedding_length", hidden_size},
                           {"attention.head_count", 64},
                           {"attention.kv_lora_rank", 512},
                           {"attention.key_length", 192},
                           {"attention.value_length", 128},
                           {"attention.layer_norm_rms_epsilon", 1},
                           {"rope.dimension_count", 64},
                           {"rope.scaling.factor", 32},
                           {"expert_count", experts},
                           {"expert_used_count", 8},
                           {"expert_shared_count", 1},
                           {"expert_feed_forward_length", 2048}});
  gguf::FileBuilder file;
  file.text("general.architecture", "deepseek2").text("deepseek2.rope.scaling.type", "yarn");
  for (const auto& [key, value] : more) file.integer("deepseek2." + key, value);
  file.tensor("token_embd.weight", {8}, 0, 0).tensor("blk.0.attn_norm.weight", {8}, 0, 32);
  const TemporaryFolder folder;
  std::ofstream(folder.path() / "m.gguf") << file.header();
  return read_gguf_config(folder.path() / "m.gguf");
}

TEST(GgufConfig, RestoresWhatOldConvertersDropped) {
  EXPECT_EQ(config_of_old_file(5120, 160)["topk_group"], 3);
  EXPECT_EQ(config_of_old_file(7168, 256)["n_group"], 8);
  EXPECT_EQ(config_of_old_file(7168, 384)["rope_scaling"]["beta_fast"], 1);
}

TEST(GgufConfig, KeepsWhatAFileStatesAndLeavesOtherShapesAlone) {
  EXPECT_EQ(config_of_old_file(7168, 256, {{"expert_group_count", 2}})["n_group"], 2);
  EXPECT_EQ(config_of_old_file(7168, 384, {{"rope.scaling.yarn_beta_fast", 32}})["rope_scaling"]["beta_fast"],
            32);
  EXPECT_EQ(config_of_old_file(2048, 256)["n_group"], 1);
  EXPECT_FALSE(config_of_old_file(7168, 256)["rope_scaling"].contains("beta_fast"));
}

}  // namespace
}  // namespace cleave::checkpoint
