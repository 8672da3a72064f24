# Lowest layer first. A folder links every folder that it includes, and all of those are listed above it.
cleave_library(base fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::hwloc spdlog::spdlog Threads::Threads)

cleave_library(gguf cleave_base)

cleave_library(engine cleave_base)
cleave_library(tensor cleave_base)
cleave_library(text/jinja cleave_gguf PkgConfig::utf8proc SUBFOLDERS builtins render syntax)
cleave_library(text/reply cleave_base)
cleave_library(text/chat cleave_jinja cleave_reply SUBFOLDERS deepseek)
cleave_library(text/tokenizer cleave_gguf PkgConfig::pcre2 PkgConfig::utf8proc)
cleave_library(text/grammar cleave_reply cleave_tokenizer Boost::headers SUBFOLDERS json_schema)
cleave_library(transport cleave_base OpenSSL::SSL ${CMAKE_DL_LIBS} SUBFOLDERS ucx)
target_include_directories(cleave_transport SYSTEM PRIVATE ${ucx_INCLUDE_DIRS})

cleave_library(cache cleave_tensor PkgConfig::xxhash)
cleave_library(checkpoint cleave_gguf cleave_tensor cleave_tokenizer PkgConfig::xxhash SUBFOLDERS gguf)
cleave_library(checkpoint/hub cleave_gguf CURL::libcurl)
cleave_library(cpu cleave_tensor)
cleave_add_native_kernels(cleave_cpu)
include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)
cleave_library(placement cleave_base)
cleave_library(sampling cleave_engine cleave_grammar cleave_tensor)
cleave_library(speculation cleave_base)

cleave_library(exchange cleave_placement cleave_tensor cleave_transport)
cleave_library(layers cleave_cache cleave_checkpoint)

cleave_library(models cleave_layers cleave_placement)
cleave_library(scheduler cleave_exchange cleave_layers)

cleave_library(protocol cleave_engine cleave_layers cleave_scheduler Boost::headers)
cleave_library(ranks cleave_models cleave_protocol cleave_sampling cleave_speculation Boost::headers)
cleave_library(planning cleave_ranks)
cleave_library(control cleave_planning)
cleave_library(host cleave_control cleave_hub PkgConfig::xxhash SUBFOLDERS weights)

cleave_library(bench cleave_cpu cleave_host)
cleave_library(bench/replay cleave_base CURL::libcurl)
cleave_embed_page(bench/replay/report.cpp bench/replay/page/report.html)
add_subdirectory(server)
cleave_library(worker cleave_host)

add_subdirectory(cli)
