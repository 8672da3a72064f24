cleave_library(compat cleave_planning)

# The tests link these objects a second time, with a stand-in for CUDA.
file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_library(cleave_cli OBJECT ${cli_sources})
target_link_libraries(cleave_cli PUBLIC cleave_bench cleave_compat cleave_hub cleave_replay cleave_server cleave_worker CLI11::CLI11)
target_compile_definitions(cleave_cli PRIVATE CLEAVE_VERSION="${PROJECT_VERSION}")

add_executable(cleave)
target_link_libraries(cleave PRIVATE cleave_cli cleave_cuda)
