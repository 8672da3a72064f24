#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/file_names.hpp"
#include "gguf/header.hpp"

namespace cleave::gguf {

/// The headers of a model: one file, or all the parts of a split set.
class FileSet {
 public:
  using Tensors = std::map<std::string, TensorInfo, std::less<>>;

  /// `path` may be any part. A part that is missing, or from another set, is an error that names it. Only the
  /// headers need be there.
  explicit FileSet(const std::filesystem::path& path);

  /// The first part's, as only that one describes the model.
  const Metadata& metadata() const { return metadata_; }
  const Tensors& tensors() const { return tensors_; }
  /// Null if there is none.
  const TensorInfo* find(std::string_view name) const;
  const std::vector<std::shared_ptr<const InputFile>>& files() const { return files_; }

  /// Throws unless every part is long enough for its tensors. Call it before reading any.
  void check_complete() const;

 private:
  Metadata metadata_;
  Tensors tensors_;
  std::vector<std::shared_ptr<const InputFile>> files_;
};

}  // namespace cleave::gguf
