#include "treadle/io/file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "io/input_file.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const fs::path& path, int reason) {
  throw Error(ErrorCode::file,
              fmt::format("cannot {} '{}': {}", action, path.string(),
                          std::generic_category().message(reason)),
              "check the path and its permissions");
}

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

struct stat status_of(const Descriptor& file, const fs::path& path) {
  struct stat status{};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) {
    fail("read", path, errno);
  }
  if (S_ISCHR(status.st_mode)) {
    // Such as /dev/zero, which never ends.
    fail("read", path, EINVAL);
  }
  return status;
}

std::string read_to_the_end(const Descriptor& file, const fs::path& path, std::size_t expected) {
  // One spare byte lets the read that finds the end go without growing the string.
  std::string bytes(expected + 1, '\0');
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

}  // namespace

Descriptor::Descriptor(const fs::path& path, int flags)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}

bool Descriptor::close() { return number_ < 0 || ::close(std::exchange(number_, -1)) == 0; }

InputFile::InputFile(const fs::path& path) : path_(path), file_(path, O_RDONLY) {
  constexpr std::int64_t short_file = 1 << 14;
  size_ = status_of(file_, path).st_size;
  if (size_ <= short_file) {
    whole_ = read_to_the_end(file_, path, size_);
    size_ = std::ssize(whole_);
  }
}

void InputFile::read(std::int64_t offset, std::span<std::byte> to) const {
  if (!whole_.empty()) {
    std::memcpy(to.data(), whole_.data() + offset, to.size());
    return;
  }
  parallel_for(std::ssize(to), 2 << 20, [&](std::int64_t first, std::int64_t last) {
    while (first < last) {
      const ssize_t count = ::pread(file_.number(), &to[first], last - first, offset + first);
      if (count == 0 || (count < 0 && errno != EINTR)) {
        fail("read", path_, count == 0 ? ENODATA : errno);
      }
      first += count < 0 ? 0 : count;
    }
  });
}

std::string read_file(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  return read_to_the_end(file, path, status_of(file, path).st_size);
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
