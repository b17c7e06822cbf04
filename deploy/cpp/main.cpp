// Prints the detections in one image, in the lines of `ppdet-lite predict`.
#include <cstdio>
#include <fstream>
#include <iterator>
#include <map>
#include <opencv2/imgcodecs.hpp>
#include <sstream>
#include <stdexcept>

#include "detector.h"

namespace {

const char* const kUsage = "Usage: detect --model_dir FOLDER --image_file FILE [--threshold SCORE]";

std::map<std::string, std::string> parse_flags(int count, char** words) {
  std::map<std::string, std::string> flags;
  for (int index = 1; index < count; ++index) {
    const std::string word = words[index];
    if (const size_t equals = word.find('='); equals != std::string::npos) {
      flags[word.substr(0, equals)] = word.substr(equals + 1);
    } else {
      flags[word] = ++index < count ? words[index] : "";
    }
  }
  const bool is_complete = flags.count("--model_dir") && flags.count("--image_file");
  if (!is_complete || flags.size() != 2 + flags.count("--threshold")) throw std::runtime_error(kUsage);
  return flags;
}

float parse_score(const std::string& text) {
  std::istringstream stream(text);
  float score;
  if (stream >> score && stream.eof() && score >= 0 && score <= 1) return score;
  throw std::runtime_error("--threshold is '" + text + "', but must be from 0 to 1.");
}

// OpenCV fills in what a JPEG lacks. The header is skipped, since a thumbnail in it has an end too.
bool is_cut_jpeg(const std::vector<uchar>& bytes) {
  if (bytes[0] != 0xFF) return false;
  size_t at = 2;
  while (at + 3 < bytes.size() && bytes[at] == 0xFF && bytes[at + 1] != 0xDA) {
    at += bytes[at + 1] == 0xFF ? 1 : 2 + 256 * bytes[at + 2] + bytes[at + 3];
  }
  for (; at + 1 < bytes.size(); ++at) {
    if (bytes[at] == 0xFF && bytes[at + 1] == 0xD9) return false;
  }
  return true;
}

// Upright, by its EXIF rotation.
cv::Mat read_image(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<uchar> bytes(std::istreambuf_iterator<char>(file), {});
  const int flags = cv::IMREAD_COLOR | cv::IMREAD_ANYDEPTH;
  const cv::Mat image = bytes.empty() || is_cut_jpeg(bytes) ? cv::Mat() : cv::imdecode(bytes, flags);
  if (image.empty()) throw std::runtime_error(path + " is missing, damaged or not an image.");
  if (image.depth() != CV_8U) {
    throw std::runtime_error(path + " has more than 8 bits. Use `ppdet-lite predict` for it.");
  }
  return image;
}

}  // namespace

int main(int count, char** words) try {
  auto flags = parse_flags(count, words);
  Detector detector(flags["--model_dir"]);
  const float threshold =
      flags.count("--threshold") ? parse_score(flags["--threshold"]) : detector.default_threshold();
  for (const Detection& one : detector.detect(read_image(flags["--image_file"]), threshold)) {
    std::printf("class_id:%d, confidence:%.4f, left_top:[%.2f,%.2f],right_bottom:[%.2f,%.2f], name:%s\n",
                one.label, one.score, one.x1, one.y1, one.x2, one.y2, one.name.c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "Error: %s\n", error.what());
  return 2;
}
