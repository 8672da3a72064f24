# Lowest layer first: a folder uses only those above it.
cleave_library(base fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::hwloc spdlog::spdlog Threads::Threads)

cleave_library(tensor cleave_base)
cleave_library(text/jinja cleave_base PkgConfig::utf8proc)
cleave_library(text/reply cleave_base)
cleave_library(text/chat cleave_jinja cleave_reply)
cleave_library(text/tokenizer cleave_base PkgConfig::pcre2 PkgConfig::utf8proc)
cleave_library(text/grammar cleave_tokenizer)
cleave_library(transport cleave_base OpenSSL::SSL ${CMAKE_DL_LIBS})
target_include_directories(cleave_transport SYSTEM PRIVATE ${ucx_INCLUDE_DIRS})

cleave_library(checkpoint cleave_tensor PkgConfig::xxhash)
cleave_library(checkpoint/hub cleave_base CURL::libcurl OpenSSL::Crypto)
cleave_library(cpu cleave_tensor)
cleave_add_native_kernels(cleave_cpu)
include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)

cleave_library(cache cleave_tensor)
cleave_library(exchange cleave_tensor cleave_transport)

cleave_library(layers cleave_cache cleave_checkpoint cleave_exchange)
cleave_library(scheduler cleave_cache)

cleave_library(models cleave_layers)

cleave_library(ranks cleave_grammar cleave_models cleave_scheduler Boost::headers)
cleave_library(cluster cleave_ranks OpenSSL::Crypto)

cleave_library(planning cleave_cluster)
cleave_library(replay cleave_base CURL::libcurl)
cleave_embed_page(replay/report.cpp replay/page/report.html)
cleave_library(server cleave_chat cleave_grammar cleave_tokenizer Boost::headers)
file(GLOB monitor_sources CONFIGURE_DEPENDS server/monitor/*.cpp)
target_sources(cleave_server PRIVATE ${monitor_sources})
target_link_libraries(cleave_server PUBLIC OpenSSL::Crypto PkgConfig::prometheus)
if(CLEAVE_SANITIZE MATCHES thread)
  # g++ warns that it cannot check Asio's fences. Asio hands its work over under a mutex, which it can.
  target_compile_options(cleave_server PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
cleave_embed_page(server/monitor/status_page.cpp server/monitor/page/status.html)

# The tests link these objects a second time, with a stand-in for CUDA.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_library(cleave_cli OBJECT ${cli_sources})
target_link_libraries(cleave_cli PUBLIC cleave_cluster cleave_cpu cleave_hub cleave_planning cleave_replay cleave_server
                                        CLI11::CLI11)
target_compile_definitions(cleave_cli PRIVATE CLEAVE_VERSION="${PROJECT_VERSION}")

add_executable(cleave)
target_link_libraries(cleave PRIVATE cleave_cli cleave_cuda)
