cleave_library(. cleave_chat cleave_engine cleave_grammar cleave_tokenizer Boost::headers PkgConfig::prometheus)
file(GLOB monitor_sources CONFIGURE_DEPENDS monitor/*.cpp)
target_sources(cleave_server PRIVATE ${monitor_sources})
if(CLEAVE_SANITIZE MATCHES thread)
  # g++ warns that it cannot check Asio's fences. Asio hands its work over under a mutex, which it can.
  target_compile_options(cleave_server PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
cleave_embed_page(monitor/status_page.cpp monitor/page/status.html)
