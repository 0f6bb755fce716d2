#include "treadle/io/file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "treadle/support/error.hpp"

namespace treadle {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const fs::path& path, int reason) {
  throw Error(ErrorCode::file,
              fmt::format("cannot {} '{}': {}", action, path.string(),
                          std::generic_category().message(reason)),
              "check the path and its permissions");
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  [[nodiscard]] int number() const { return number_; }
  bool close() { return number_ < 0 || ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

/// False, with `errno` set, on failure.
bool write_all(Descriptor& file, std::initializer_list<std::string_view> parts) {
  if (file.number() < 0) {
    return false;
  }
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = ::write(file.number(), rest.data(), rest.size());
      if (count < 0 && errno != EINTR) {
        return false;
      }
      rest.remove_prefix(count < 0 ? 0 : count);
    }
  }
  return file.close();
}

}  // namespace

std::string read_file(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) {
    fail("read", path, errno);
  }
  if (S_ISCHR(status.st_mode)) {
    // Such as /dev/zero, which never ends.
    fail("read", path, EINVAL);
  }
  // One spare byte lets the read that finds the end go without growing the string.
  std::string bytes(status.st_size + 1, '\0');
  std::size_t filled = 0;
  while (true) {
    if (filled == bytes.size()) {
      bytes.resize(2 * filled + 4096);
    }
    const ssize_t count = ::read(file.number(), bytes.data() + filled, bytes.size() - filled);
    if (count == 0) {
      bytes.resize(filled);
      return bytes;
    }
    if (count < 0 && errno != EINTR) {
      fail("read", path, errno);
    }
    filled += count < 0 ? 0 : count;
  }
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    Descriptor file(path, O_WRONLY);
    if (!write_all(file, parts)) {
      fail("write", path, errno);
    }
    return;
  }
  static std::atomic<unsigned> serial = 0;
  const fs::path target = exists ? fs::canonical(path) : path;
  const fs::path draft = target.parent_path() / fmt::format(".treadle-{}-{}", ::getpid(), serial++);
  Descriptor file(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (exists && file.number() >= 0) {
    ::fchmod(file.number(), status.st_mode & ACCESSPERMS);
  }
  if (!write_all(file, parts) || ::rename(draft.c_str(), target.c_str()) != 0) {
    const int reason = errno;
    ::unlink(draft.c_str());
    fail("write", path, reason);
  }
}

}  // namespace treadle
