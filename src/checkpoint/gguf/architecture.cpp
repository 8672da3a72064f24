#include "checkpoint/gguf/architecture.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace cleave::checkpoint {
namespace {

/// By GgufArchitecture.
constexpr auto kArchitectureNames =
    std::to_array<std::string_view>({"deepseek2", "deepseek32", "deepseek4", "glm-dsa", "glm5-next",
                                     "granitemoe", "llama", "olmoe", "qwen35moe", "qwen3moe", "qwen4exp"});

bool has_first_layer(const gguf::FileSet& files) {
  const auto next = files.tensors().lower_bound("blk.0.");
  return next != files.tensors().end() && next->first.starts_with("blk.0.");
}

}  // namespace

GgufOutline read_outline(const gguf::FileSet& files) {
  const gguf::Metadata& metadata = files.metadata();
  if (const auto type = metadata.get_or<std::string>("general.type", "model"); type != "model")
    throw metadata.error("general.type",
                         fmt::format("is {}, so the file is no model", gguf::printable(type)));
  const auto name = metadata.get<std::string>("general.architecture");
  const auto* known = std::ranges::find(kArchitectureNames, name);
  if (known == kArchitectureNames.end()) {
    throw metadata.error("general.architecture",
                         fmt::format("is {}, which Cleave does not know; it runs {}", gguf::printable(name),
                                     fmt::join(kArchitectureNames, ", ")));
  }
  if (!has_first_layer(files) || files.find("token_embd.weight") == nullptr) {
    throw Error(
        "{} lacks the embedding or the first layer, so it is no whole model. It may be a drafter or a "
        "vocabulary",
        metadata.file_name());
  }

  GgufOutline outline{static_cast<GgufArchitecture>(known - kArchitectureNames.begin()), name + "."};
  const int blocks = metadata.get<int>(outline.prefix + "block_count");
  if (blocks < 1 || blocks > std::ssize(files.tensors()))
    throw metadata.error(outline.prefix + "block_count",
                         fmt::format("is {}, which does not fit its tensors", blocks));
  const int drafter_layers = metadata.get_or(outline.prefix + "nextn_predict_layers", 0);
  if (drafter_layers < 0 || drafter_layers >= blocks)
    throw metadata.error(outline.prefix + "nextn_predict_layers", "must be less than block_count");
  outline.layers = blocks - drafter_layers;
  outline.has_mtp = files.find(fmt::format("blk.{}.nextn.eh_proj.weight", outline.layers)) != nullptr;
  if (outline.architecture == GgufArchitecture::deepseek4) {
    // Some of V4's files announce a drafter that block_count leaves out. None can hold a whole one, as the
    // converter gives its hyper-connection head the target's name.
    if (!outline.has_mtp) outline.layers = blocks;
    outline.has_mtp = false;
  }
  return outline;
}

}  // namespace cleave::checkpoint
