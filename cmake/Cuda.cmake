# Builds src/cuda as cleave_cuda. What this build lacks is replaced by a file that says so.
set(folder ${PROJECT_SOURCE_DIR}/src/cuda)
if(NOT CLEAVE_CUDA)
  add_library(cleave_cuda STATIC ${folder}/absent/cuda.cpp ${folder}/absent/nvshmem.cpp)
  target_link_libraries(cleave_cuda PUBLIC cleave_tensor cleave_transport)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
add_library(cleave_cuda STATIC ${sources} $<TARGET_OBJECTS:cuda_kernels>)
target_link_libraries(cleave_cuda PUBLIC cleave_tensor cleave_transport CUDA::cublas CUDA::cudart_static)

add_library(cuda_kernels OBJECT ${folder}/kernels.cu)
target_include_directories(cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
# In place of the host compiler's. Without fused multiply-adds, dispatch and combine give the CPU's bits.
set(flags -std=c++20 --expt-relaxed-constexpr --fmad=false -Xptxas=--warn-on-spills)
if(CLEAVE_CUDA_WERROR)
  list(APPEND flags --Werror=all-warnings)
endif()
set_target_properties(cuda_kernels PROPERTIES COMPILE_OPTIONS "${flags}")
# Lint reads these sources in the tests' build of them, which needs no CUDA.
set_target_properties(cleave_cuda cuda_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# NVIDIA's Python package has no unversioned name for the library, and no CMake files.
find_path(nvshmem_headers nvshmem_host.h HINTS ${NVSHMEM_HOME} ENV NVSHMEM_HOME PATH_SUFFIXES include nvshmem NO_CACHE)
find_library(nvshmem_library NAMES libnvshmem_host.so.3 HINTS ${NVSHMEM_HOME} ENV NVSHMEM_HOME PATH_SUFFIXES lib NO_CACHE)
if(nvshmem_headers AND nvshmem_library)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/nvshmem/*.cpp)
  target_sources(cleave_cuda PRIVATE ${sources})
  target_include_directories(cleave_cuda SYSTEM PRIVATE ${nvshmem_headers})
  target_link_libraries(cleave_cuda PUBLIC ${nvshmem_library})
  target_compile_definitions(cleave_cuda INTERFACE CLEAVE_HAS_NVSHMEM)
elseif(NVSHMEM_HOME)
  message(FATAL_ERROR "NVSHMEM_HOME is ${NVSHMEM_HOME}, which lacks include/nvshmem_host.h or lib/libnvshmem_host.so.3")
else()
  target_sources(cleave_cuda PRIVATE ${folder}/absent/nvshmem.cpp)
endif()
