# What the exchange is compared with. bench/exchange.py runs these.
add_executable(combine_bench combine.cpp)
target_link_libraries(combine_bench PRIVATE cleave_cpu)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(mpi_exchange_bench mpi_exchange.cpp)
  target_link_libraries(mpi_exchange_bench PRIVATE cleave_cpu MPI::MPI_CXX)
endif()

# The machine's own limits. The probes are compiled just as each copy of the kernels is.
add_executable(limits_bench limits.cpp)
target_link_libraries(limits_bench PRIVATE cleave_cpu)
foreach(isa portable avx2 avxvnni avx512 avx512bf16 neondot)
  if(TARGET kernels_${isa})
    add_library(probes_${isa} OBJECT limit_probes.cpp)
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
      get_target_property(value kernels_${isa} ${property})
      set_property(TARGET probes_${isa} PROPERTY ${property} ${value})
    endforeach()
    target_link_libraries(limits_bench PRIVATE probes_${isa})
  endif()
endforeach()

add_executable(sampling_bench sampling.cpp)
target_link_libraries(sampling_bench PRIVATE cleave_sampling)

file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*.cpp)
# On the stand-in it measures nothing, but is tested and linted.
add_executable(stand_in_bench ${gpu_sources})
target_link_libraries(stand_in_bench PRIVATE cleave_stand_in)
if(CLEAVE_CUDA)
  add_executable(gpu_bench ${gpu_sources})
  target_link_libraries(gpu_bench PRIVATE cleave_cuda)
  set_target_properties(gpu_bench PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
