# What the exchange is compared with. bench/exchange.py runs these.
add_executable(combine_bench combine.cpp)
target_link_libraries(combine_bench PRIVATE cleave_cpu)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(mpi_exchange_bench mpi_exchange.cpp)
  target_link_libraries(mpi_exchange_bench PRIVATE cleave_cpu MPI::MPI_CXX)
endif()
