cmake_minimum_required(VERSION 3.21)
project(by_cmake LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)

# CMake links the first with the C++ compiler, and the second as CUDA.
add_library(mixed MODULE fill.cu total.cpp)
target_link_libraries(mixed PRIVATE CUDA::cudart CUDA::cublas)
set_target_properties(mixed PROPERTIES CUDA_ARCHITECTURES "80-real;90" CUDA_SEPARABLE_COMPILATION ON CXX_STANDARD 17)
add_library(alone SHARED fill.cu)
install(TARGETS mixed alone DESTINATION by_cmake)
