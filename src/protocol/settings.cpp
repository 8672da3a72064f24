#include "protocol/settings.hpp"

#include "gguf/file_names.hpp"

namespace cleave::protocol {

std::unique_ptr<checkpoint::Checkpoint> ModelSource::open_checkpoint(const checkpoint::Config& config,
                                                                     checkpoint::ShardFiles shards) const {
  if (gguf::is_gguf(folder))
    return dummy_weights ? checkpoint::make_dummy_gguf(folder, config)
                         : checkpoint::open_gguf(folder, config);
  return dummy_weights ? checkpoint::make_dummy_checkpoint(config)
                       : checkpoint::open_safetensors(folder, config, shards);
}

checkpoint::ShardStamps ModelSource::stamp_shards() const {
  if (dummy_weights) return {};
  return gguf::is_gguf(folder) ? checkpoint::stamp_gguf(folder) : checkpoint::stamp_shards(folder);
}

}  // namespace cleave::protocol
