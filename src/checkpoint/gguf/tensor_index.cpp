#include "checkpoint/gguf/tensor_index.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

namespace cleave::checkpoint {
namespace {

/// "blk.3.attn_q.weight" is layer 3, "attn_q" and ".weight".
struct GgufName {
  std::optional<int> layer;
  std::string_view stem, suffix;
};

GgufName parse_gguf_name(std::string_view name) {
  GgufName parsed;
  if (constexpr std::string_view kBlock = "blk."; name.starts_with(kBlock)) {
    int layer = 0;
    const auto [end, error] = std::from_chars(name.data() + kBlock.size(), name.data() + name.size(), layer);
    if (const std::string_view rest = name.substr(end - name.data());
        error == std::errc{} && layer >= 0 && name.starts_with(fmt::format("{}{}.", kBlock, layer))) {
      parsed.layer = layer;
      name = rest.substr(1);
    }
  }
  parsed.stem = name.substr(0, name.rfind('.'));
  parsed.suffix = name.substr(parsed.stem.size());
  return parsed;
}

}  // namespace

GgufIndex::GgufIndex(const gguf::FileSet& files)
    : outline_(read_outline(files)), tables_(tables_for(outline_.architecture)) {
  for (const auto& [name, tensor] : files.tensors()) add(files, tensor);
  for (auto& [name, sources] : sources_) std::ranges::sort(sources, {}, &GgufSource::renaming);
}

const std::vector<GgufSource>* GgufIndex::sources_of(const std::string& name_in_model) const {
  const auto found = sources_.find(name_in_model);
  return found == sources_.end() ? nullptr : &found->second;
}

std::string GgufIndex::name_in_gguf(const std::string& name_in_model) const {
  for (int layer = -1; layer <= outline_.layers; ++layer) {
    for (const GgufRenaming& renaming : tables_.renamings) {
      const std::string stem =
          with_prefix(layer < 0 ? std::nullopt : std::optional(layer), renaming.in_model);
      const std::string suffix = name_in_model.substr(std::min(stem.size(), name_in_model.size()));
      if (name_in_model.starts_with(stem) && (suffix.empty() || suffix == ".weight" || suffix == ".bias"))
        return fmt::format("{}{}{}", layer < 0 ? "" : fmt::format("blk.{}.", layer), renaming.in_gguf,
                           suffix);
    }
  }
  return name_in_model;
}

void GgufIndex::add(const gguf::FileSet& files, const gguf::TensorInfo& tensor) {
  GgufName name = parse_gguf_name(tensor.name);
  if (name.stem == "ffn_gate.0") {
    throw Error(
        "{} stores each expert by itself, as converters did until April 2024; convert the model again",
        files.metadata().file_name());
  }
  const auto layer_has = [&](const char* sibling) {
    return files.find(fmt::format("blk.{}.{}", name.layer.value_or(0), sibling)) != nullptr;
  };
  // The n-gram table belongs to a layer, which only a key names.
  const std::string ngram_key = outline_.prefix + "ple.layers";
  if (name.stem == "per_layer_token_embd" && files.metadata().has(ngram_key)) {
    for (const int layer : files.metadata().get_array<int>(ngram_key)) name.layer = layer;
  }
  // ik_llama.cpp's converter writes kv_b_proj beside its halves.
  if (name.stem == "attn_kv_b" && layer_has("attn_k_b.weight")) {
    names_[tensor.name] = with_prefix(name.layer, fmt::format("self_attn.k_b_proj{}", name.suffix));
    return;
  }
  const auto fusion = std::ranges::find(tables_.fusions, name.stem, &GgufFusion::fused);
  // Gated DeltaNet's own projection has the name of attention's fused one.
  if (fusion == tables_.fusions.end() || (name.stem == "attn_qkv" && layer_has("ssm_a")))
    return add_source({&tensor}, name.layer, name.stem, name.suffix);
  for (int part = 0; const std::string_view stem : fusion->parts) {
    if (!stem.empty()) add_source({&tensor, &*fusion, part++}, name.layer, stem, name.suffix);
  }
}

void GgufIndex::add_source(GgufSource source, std::optional<int> layer, std::string_view stem,
                           std::string_view suffix) {
  const std::string whole = fmt::format("{}{}", stem, suffix);
  const auto renaming = std::ranges::find_if(tables_.renamings, [&](const GgufRenaming& row) {
    return row.in_gguf == stem || row.in_gguf == whole;
  });
  if (renaming == tables_.renamings.end()) {
    // The mark keeps it from passing for a tensor of the model, but it is still skipped with its layer.
    names_.emplace(source.tensor->name, with_prefix(layer, "unknown." + whole));
    return;
  }
  source.renaming = &*renaming;
  const std::string name =
      with_prefix(layer, fmt::format("{}{}", renaming->in_model, renaming->in_gguf == whole ? "" : suffix));
  names_.emplace(source.tensor->name, name);
  sources_[name].push_back(source);
}

std::string GgufIndex::with_prefix(std::optional<int> layer, std::string_view name) const {
  // Qwen keeps the ends of its drafter outside the drafter's layer.
  if (!layer || (*layer == outline_.layers && name.starts_with("mtp."))) return std::string(name);
  if (*layer >= outline_.layers && !tables_.drafter_prefix.empty())
    return fmt::format("{}{}.{}", tables_.drafter_prefix, *layer - outline_.layers, name);
  return fmt::format("model.layers.{}.{}", *layer, name);
}

}  // namespace cleave::checkpoint
