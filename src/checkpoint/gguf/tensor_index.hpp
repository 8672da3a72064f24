#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/gguf/tensor_tables.hpp"

namespace cleave::checkpoint {

/// A stored tensor, or one part of a fused one.
struct GgufSource {
  const gguf::TensorInfo* tensor = nullptr;
  const GgufFusion* fusion = nullptr;
  int part = 0;
  const GgufRenaming* renaming = nullptr;  // null if no table has it
};

/// Applies the tables to a file's tensors, and so knows where each of the model's comes from.
class GgufIndex {
 public:
  explicit GgufIndex(const gguf::FileSet& files);
  GgufIndex(const GgufIndex&) = delete;
  GgufIndex& operator=(const GgufIndex&) = delete;

  const GgufOutline& outline() const { return outline_; }
  /// From the top down. Null if the file lacks it.
  const std::vector<GgufSource>* sources_of(const std::string& name_in_model) const;
  /// For a fused tensor, that of its first part.
  const std::string& name_in_model(const std::string& stored) const { return names_.at(stored); }
  /// What the file would call a tensor of the model, for an error.
  std::string name_in_gguf(const std::string& name_in_model) const;

 private:
  void add(const gguf::FileSet& files, const gguf::TensorInfo& tensor);
  void add_source(GgufSource source, std::optional<int> layer, std::string_view stem,
                  std::string_view suffix);
  std::string with_prefix(std::optional<int> layer, std::string_view name) const;

  GgufOutline outline_;
  GgufTables tables_;
  std::map<std::string, std::vector<GgufSource>> sources_;
  std::map<std::string, std::string> names_;
};

}  // namespace cleave::checkpoint
