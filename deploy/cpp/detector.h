// Runs an ONNX export of ppdet_lite, as its infer_cfg.yml describes it.
#pragma once

#include <onnxruntime_cxx_api.h>
#include <yaml-cpp/yaml.h>

#include <filesystem>
#include <opencv2/core.hpp>
#include <string>
#include <vector>

struct Detection {
  int label;
  std::string name;
  float score;
  float x1, y1, x2, y2;  // in the image's pixels, and inside it
};

class Detector {
 public:
  // Throws if the folder holds no export that this class can run.
  explicit Detector(const std::filesystem::path& folder);

  // The detections in an 8-bit BGR image that score `threshold` or more, the best first.
  std::vector<Detection> detect(const cv::Mat& bgr, float threshold);

  // As for `ppdet-lite predict`: 0.5, unless `draw_threshold` has been edited.
  float default_threshold() const;

 private:
  const YAML::Node manifest_;
  const std::vector<std::string> names_;
  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR};
  Ort::Session session_{nullptr};
};
