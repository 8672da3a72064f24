// Opens a GGUF file or a set of two, reads every value and tensor, and then runs its tokenizer.

#include "fuzz/target.hpp"
#include "gguf/file_builder.hpp"
#include "gguf/file_set.hpp"
#include "gguf/tokens.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::fuzz {
namespace {

using gguf::FileBuilder;
using gguf::ValueType;

enum Part { first, second, text };

template <typename T>
void read_as(const gguf::Metadata& metadata, const std::string& key) {
  succeeds([&] { metadata.get<T>(key); });
  succeeds([&] { expect(std::ssize(metadata.get_array<T>(key)) == metadata.count(key), "every element"); });
}

void read_tensors(const gguf::FileSet& files) {
  for (const auto& [name, tensor] : files.tensors()) {
    expect(tensor.bytes > 0 && tensor.bytes % tensor.row_bytes() == 0, "whole rows");
    expect(tensor.offset > 0 && tensor.offset + tensor.bytes <= tensor.file->size(),
           "a tensor within its file");
  }
}

void run(const Parts& parts) {
  const char* name = parts[second].empty() ? "m.gguf" : "m-00001-of-00002.gguf";
  place_file(name, parts[first]);
  place_file("m-00002-of-00002.gguf", parts[second]);
  const gguf::FileSet files(folder() / name);
  for (const auto& [key, value] : files.metadata().values()) {
    read_as<bool>(files.metadata(), key);
    read_as<int>(files.metadata(), key);
    read_as<double>(files.metadata(), key);
    read_as<std::string>(files.metadata(), key);
  }
  files.check_complete();
  read_tensors(files);
  if (!gguf::Tokens::are_in(files.metadata())) return;
  const auto tokenizer = tokenizer::Tokenizer::load(folder() / name);
  tokenizer.decode(gguf::Tokens(files.metadata()).end_of_generation(), /*skip_special_tokens=*/true);
  tokenizer.decode(tokenizer.encode(parts[text], /*add_special_tokens=*/true), /*skip_special_tokens=*/false);
}

FileBuilder vocabulary(std::string_view model, std::string_view space) {
  return FileBuilder()
      .text("tokenizer.ggml.model", model)
      .texts("tokenizer.ggml.tokens", {"<unk>", "</s>", "a", "b", "ab", space, "<0x0A>", "  ", "[PAD]"})
      .numbers<std::int32_t>("tokenizer.ggml.token_type", ValueType::i32, {2, 3, 1, 1, 1, 1, 6, 4, 5})
      .key("tokenizer.ggml.add_bos_token", ValueType::boolean, "\1")
      .integer("tokenizer.ggml.bos_token_id", 1);
}

FileBuilder part_of_two(int index) {
  return FileBuilder().integer("split.no", index).integer("split.count", 2).integer("split.tensors.count", 2);
}

std::vector<Parts> seeds() {
  const std::string sample = "ab a  b</s>\né";
  FileBuilder tensors;
  tensors.integer("general.alignment", 16).key("f", ValueType::f64, FileBuilder::bytes_of(0.5));
  tensors.tensor("a", {256, 1, 1}, 12, 16).tensor("b", {2, 2}, 0, 0);
  const auto byte_level = [](std::string_view pre) {
    return vocabulary("gpt2", "Ġ")
        .text("tokenizer.ggml.pre", pre)
        .texts("tokenizer.ggml.merges", {"a b"})
        .header();
  };
  const std::string pieces =
      vocabulary("llama", "▁")
          .numbers<float>("tokenizer.ggml.scores", ValueType::f32, {0, 0, -1, -2, -3, -4, 0, 0, 0})
          .integer("tokenizer.ggml.unknown_token_id", 0)
          .header();
  return {
      {tensors.file(160), "", ""},
      {part_of_two(0).tensor("a", {2}, 1, 0).file(4), part_of_two(1).tensor("b", {32}, 8, 0).file(34), ""},
      {byte_level("qwen2"), "", sample},
      {byte_level("kimi-k2"), "", sample},
      {pieces, "", sample}};
}

}  // namespace

const Target& target() {
  static const Target gguf{run,
                           {mutate_fields, mutate_fields, mutate_bytes},
                           seeds(),
                           split("GGUF general.alignment split.no \xFF\xFF\xFF\xFF \xFF\xFF\xFF\x7F", " ")};
  return gguf;
}

}  // namespace cleave::fuzz
