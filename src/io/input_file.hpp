#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace treadle {

/// An open file, or a negative number.
class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  [[nodiscard]] int number() const { return number_; }
  bool close();

 private:
  int number_;
};

/// A file whose parts are read straight to where they are needed. Throws as `read_file` does.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// Fills `to` from within the file, on all threads if it is long.
  void read(std::int64_t offset, std::span<std::byte> to) const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::string whole_;  ///< Of a pipe or a short file.
  std::int64_t size_ = 0;
};

}  // namespace treadle
