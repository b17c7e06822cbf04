cmake_minimum_required(VERSION 3.18)
project(detect LANGUAGES CXX)

find_package(yaml-cpp REQUIRED)
# By their files: only some packages of these two libraries come with a config for CMake.
find_path(ORT_INCLUDE onnxruntime_cxx_api.h REQUIRED PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_path(OPENCV_INCLUDE opencv2/imgcodecs.hpp REQUIRED PATH_SUFFIXES opencv5 opencv4)
add_executable(detect main.cpp detector.cpp)
foreach(name onnxruntime opencv_core opencv_imgproc opencv_imgcodecs)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  target_link_libraries(detect PRIVATE ${${name}_LIBRARY})
endforeach()
# A build of ONNX Runtime may bring a newer C++ library than the compiler's.
get_filename_component(ORT_FOLDER ${onnxruntime_LIBRARY} DIRECTORY)
target_link_directories(detect PRIVATE ${ORT_FOLDER})
target_link_libraries(detect PRIVATE ${YAML_CPP_LIBRARIES})
target_include_directories(detect SYSTEM PRIVATE ${ORT_INCLUDE} ${OPENCV_INCLUDE})
target_compile_features(detect PRIVATE cxx_std_17)
