#include "detector.h"

#include <algorithm>
#include <array>
#include <map>
#include <opencv2/imgproc.hpp>
#include <stdexcept>

namespace {

namespace fs = std::filesystem;

struct Input {
  cv::Mat image;                  // RGB
  std::array<float, 2> im_shape;  // height and width before padding
};

// `export --for_fd` gives the files other names.
fs::path find_file(const fs::path& folder, const std::string& name, const std::string& other) {
  for (const fs::path& path : {folder / name, folder / other}) {
    if (fs::is_regular_file(path)) return path;
  }
  throw std::runtime_error(folder.string() + " has no " + name +
                           ". Give the folder that `export --format onnx` wrote.");
}

YAML::Node read_manifest(const fs::path& folder) {
  const std::string path = find_file(folder, "infer_cfg.yml", "inference.yml").string();
  const YAML::Node manifest = YAML::LoadFile(path);
  if (manifest["format_version"].as<int>(1) > 2) {
    throw std::runtime_error(path + " is of a later format. Build a newer version of this program.");
  }
  if (manifest["outputs"].as<std::string>("detections") != "detections" || manifest["task"]) {
    throw std::runtime_error(path + " is not of a detector that gives finished boxes. Export one "
                                    "with the default options, or use `ppdet-lite predict`.");
  }
  return manifest;
}

cv::Size size_of(const YAML::Node& sides) {
  if (sides.IsScalar()) return {sides.as<int>(), sides.as<int>()};
  return {sides[1].as<int>(), sides[0].as<int>()};
}

cv::Scalar colour_of(const YAML::Node& values) {
  return {values[0].as<double>(), values[1].as<double>(), values[2].as<double>()};
}

// With `keep_ratio`, the target limits the short and the long side, in either orientation.
void resize(const YAML::Node& step, Input& input) {
  cv::Size size = size_of(step["target_size"]);
  const double width = input.image.cols, height = input.image.rows;
  if (step["keep_ratio"].as<bool>()) {
    const double scale = std::min(std::min(size.width, size.height) / std::min(width, height),
                                  std::max(size.width, size.height) / std::max(width, height));
    size = {std::max(int(scale * width + 0.5), 1), std::max(int(scale * height + 0.5), 1)};
  }
  // OpenCV for Python resizes cubically in floats, through Intel's IPP. Other builds use fixed
  // point, whose rounding can move a box by over a pixel.
  const int method = step["interp"].as<int>(cv::INTER_LINEAR), depth = input.image.depth();
  if (method == cv::INTER_CUBIC) input.image.convertTo(input.image, CV_32F);
  cv::resize(input.image, input.image, size, 0, 0, method);
  input.image.convertTo(input.image, depth);
  input.im_shape = {float(size.height), float(size.width)};
}

void normalize(const YAML::Node& step, cv::Mat& image) {
  image.convertTo(image, CV_32F, step["is_scale"].as<bool>(true) ? 1 / 255.0 : 1);
  if (step["norm_type"].as<std::string>("mean_std") == "none") return;
  cv::subtract(image, colour_of(step["mean"]), image);
  cv::divide(image, colour_of(step["std"]), image);
}

void pad(cv::Mat& image, cv::Size size, const cv::Scalar& fill) {
  cv::copyMakeBorder(image, image, 0, size.height - image.rows, 0, size.width - image.cols,
                     cv::BORDER_CONSTANT, fill);
}

Input preprocess(const YAML::Node& steps, const cv::Mat& bgr) {
  Input input{{}, {float(bgr.rows), float(bgr.cols)}};
  cv::Mat& image = input.image;
  cv::cvtColor(bgr, image, cv::COLOR_BGR2RGB);
  for (const YAML::Node& step : steps) {
    const auto type = step["type"].as<std::string>();
    if (type == "Resize") {
      resize(step, input);
    } else if (type == "NormalizeImage") {
      normalize(step, image);
    } else if (type == "Pad" && step["size"].IsSequence()) {
      pad(image, size_of(step["size"]), colour_of(step["fill_value"]));
    } else if (type == "PadStride") {
      const int stride = std::max(step["stride"].as<int>(0), 1);
      const auto rounded_up = [stride](int side) { return (side + stride - 1) / stride * stride; };
      pad(image, {rounded_up(image.cols), rounded_up(image.rows)}, {});
    } else if (type != "Permute") {
      throw std::runtime_error("This program lacks the step " + type + " of Preprocess.");
    }
  }
  image.convertTo(image, CV_32F);
  return input;
}

// The graph's first output: a row of class, score and corners for each detection.
Ort::Value run(Ort::Session& session, Input input, cv::Size original) {
  const int rows = input.image.rows, columns = input.image.cols;
  cv::Mat planes = input.image.reshape(1, rows * columns).t();
  const auto [height, width] = input.im_shape;
  std::array<float, 2> scale{height / original.height, width / original.width};
  const std::map<std::string, std::pair<float*, std::vector<int64_t>>> known{
      {"image", {planes.ptr<float>(), {1, 3, rows, columns}}},
      {"im_shape", {input.im_shape.data(), {1, 2}}},
      {"scale_factor", {scale.data(), {1, 2}}},
  };
  Ort::AllocatorWithDefaultOptions allocator;
  std::vector<const char*> names;
  std::vector<Ort::Value> tensors;
  for (size_t index = 0; index < session.GetInputCount(); ++index) {
    const auto entry = known.find(session.GetInputNameAllocated(index, allocator).get());
    if (entry == known.end()) throw std::runtime_error("The model is not a plain detector.");
    const auto& [values, shape] = entry->second;
    const size_t count = entry->first == "image" ? planes.total() : 2;
    names.push_back(entry->first.c_str());
    tensors.push_back(
        Ort::Value::CreateTensor(allocator.GetInfo(), values, count, shape.data(), shape.size()));
  }
  const auto output = session.GetOutputNameAllocated(0, allocator);
  const char* output_name = output.get();
  return std::move(session.Run({}, names.data(), tensors.data(), names.size(), &output_name, 1)[0]);
}

}  // namespace

Detector::Detector(const fs::path& folder)
    : manifest_(read_manifest(folder)),
      names_(manifest_["label_list"].as<std::vector<std::string>>()) {
  environment_.DisableTelemetryEvents();
  const fs::path graph = find_file(folder, "model.onnx", "inference.onnx");
  session_ = Ort::Session(environment_, graph.c_str(), Ort::SessionOptions());
}

float Detector::default_threshold() const {
  const YAML::Node history = manifest_["history"];
  const float exported = history ? history["threshold"].as<float>(0.5f) : 0.5f;
  const float stated = manifest_["draw_threshold"].as<float>(0.5f);
  return stated == exported ? 0.5f : stated;
}

std::vector<Detection> Detector::detect(const cv::Mat& bgr, float threshold) {
  const Ort::Value output = run(session_, preprocess(manifest_["Preprocess"], bgr), bgr.size());
  const auto shape = output.GetTensorTypeAndShapeInfo().GetShape();
  const size_t count = output.GetTensorTypeAndShapeInfo().GetElementCount() / 6;
  if (count && (shape.size() != 2 || shape[1] != 6)) {
    throw std::runtime_error("The model does not give finished boxes. Export it again with NMS.");
  }
  // A user may edit these two to keep fewer boxes than the graph does.
  const YAML::Node nms =
      manifest_["NMS_in_graph"] ? manifest_["NMS"] : YAML::Node(YAML::NodeType::Map);
  const float floor = nms["score_threshold"].as<float>(-1);
  const int most = nms["keep_top_k"].as<int>(-1);

  const auto x = [&](float value) { return std::clamp(value, 0.f, float(bgr.cols)); };
  const auto y = [&](float value) { return std::clamp(value, 0.f, float(bgr.rows)); };
  std::vector<Detection> found;
  for (size_t index = 0; index < count; ++index) {
    const float* row = output.GetTensorData<float>() + 6 * index;
    const int label = int(row[0]);
    if (label < 0 || !(row[1] >= threshold && row[1] > floor)) continue;
    if (size_t(label) >= names_.size()) throw std::runtime_error("label_list has too few names.");
    found.push_back({label, names_[label], row[1], x(row[2]), y(row[3]), x(row[4]), y(row[5])});
  }
  std::stable_sort(found.begin(), found.end(), [](auto& a, auto& b) { return a.score > b.score; });
  if (most >= 0 && found.size() > size_t(most)) found.resize(most);
  return found;
}
