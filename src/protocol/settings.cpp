#include "protocol/settings.hpp"

#include "gguf/file_names.hpp"

namespace cleave::protocol {

std::unique_ptr<checkpoint::Checkpoint> ModelSource::open_checkpoint(const checkpoint::Config& config,
                                                                     checkpoint::ShardFiles shards) const {
  if (gguf::is_gguf(path))
    return dummy_weights ? checkpoint::make_dummy_gguf(path, config) : checkpoint::open_gguf(path, config);
  return dummy_weights ? checkpoint::make_dummy_checkpoint(config)
                       : checkpoint::open_safetensors(path, config, shards);
}

checkpoint::ShardStamps ModelSource::stamp_shards() const {
  if (dummy_weights) return {};
  return gguf::is_gguf(path) ? checkpoint::stamp_gguf(path) : checkpoint::stamp_shards(path);
}

}  // namespace cleave::protocol
