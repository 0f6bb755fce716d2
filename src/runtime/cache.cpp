#include "treadle/runtime/cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <memory>
#include <vector>

#include "support/environment.hpp"

// An entry is a file: a checksum of its key and contents, then the contents. It is written under a
// name of its own and renamed into place, so readers and writers need no lock. Entries are spread
// over sixteen folders, each with a sixteenth of the room, so that a store looks at few files.

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digits_in_hash = 32;
constexpr std::int64_t folder_count = 16;

enum class Choice : std::uint8_t { unset, off, on };
std::atomic<Choice> choice = Choice::unset;

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Closer>;

/// Users who are given the same directory each have a private folder in it.
fs::path own_folder() {
  const fs::path root = caching_enabled() ? cache_directory() : fs::path();
  return root.empty() ? root : root / fmt::format("v1-{}", geteuid());
}

bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Makes the folder and those above it as needed, closed to others.
bool make_folders(const fs::path& folder) {
  const auto make = [&] { return mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST; };
  return make() || (errno == ENOENT && folder.has_parent_path() &&
                    make_folders(folder.parent_path()) && make());
}

bool make_private_folder(const fs::path& folder) {
  struct stat status{};
  return make_folders(folder) && lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         is_private(status);
}

/// Removes the oldest files past `room` bytes. What a killed writer left goes the same way.
void trim(const fs::path& folder, std::int64_t room) {
  struct Entry {
    std::int64_t used;
    std::int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::int64_t total = 0;
  std::error_code failure;
  for (fs::directory_iterator file(folder, failure), end; !failure && file != end;
       file.increment(failure)) {
    struct stat status{};
    if (lstat(file->path().c_str(), &status) == 0) {
      entries.push_back({status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
                         std::max<std::int64_t>(status.st_size, 4096), file->path()});
      total += entries.back().bytes;
    }
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (auto oldest = entries.begin(); total > room; ++oldest) {
    fs::remove(oldest->path, failure);
    total -= oldest->bytes;
  }
}

bool write_entry(int descriptor, std::string_view checksum, std::string_view contents) {
  File file(fdopen(descriptor, "wb"));
  if (!file) {
    close(descriptor);
    return false;
  }
  const auto put = [&](std::string_view part) {
    return part.empty() || std::fwrite(part.data(), part.size(), 1, file.get()) == 1;
  };
  return put(checksum) && put(contents) && std::fclose(file.release()) == 0;
}

}  // namespace

CacheKey::CacheKey(std::initializer_list<std::string_view> parts) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  for (const std::string_view part : parts) {
    const std::uint64_t length = part.size();
    XXH3_128bits_update(&state, &length, sizeof length);
    XXH3_128bits_update(&state, part.data(), part.size());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  digits_ = fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<std::string> load_cached(const CacheKey& key) {
  const fs::path folder = own_folder();
  if (folder.empty()) {
    return std::nullopt;
  }
  const fs::path path = folder / key.str().substr(0, 1) / key.str();
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  const File file(descriptor >= 0 ? fdopen(descriptor, "rb") : nullptr);
  struct stat status{};
  if (!file || fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || !is_private(status) ||
      status.st_size < static_cast<off_t>(digits_in_hash) || status.st_size > (off_t{1} << 31)) {
    return std::nullopt;
  }
  std::string checksum(digits_in_hash, '\0');
  std::string contents(status.st_size - digits_in_hash, '\0');
  const auto get = [&](std::string& part) {
    return std::fread(part.data(), 1, part.size(), file.get()) == part.size();
  };
  if (!get(checksum) || !get(contents) || checksum != CacheKey{key.str(), contents}.str()) {
    return std::nullopt;
  }
  // The time marks recent use. It is coarse, so that many readers do not all write to the disk.
  if (std::time(nullptr) - status.st_mtime > 3600) {
    futimens(descriptor, nullptr);
  }
  return contents;
}

void store_cached(const CacheKey& key, std::string_view contents) {
  const fs::path own = own_folder();
  const std::int64_t room =
      (environment_number("TREADLE_CACHE_SIZE", 0).value_or(1024) << 20) / folder_count;
  const fs::path folder = own / key.str().substr(0, 1);
  if (own.empty() || std::ssize(contents) > room || !make_private_folder(own) ||
      !make_private_folder(folder)) {
    return;
  }
  const fs::path path = folder / key.str();
  std::string partial = path.string() + ".XXXXXX";
  const int descriptor = mkostemp(partial.data(), O_CLOEXEC);
  if (descriptor < 0) {
    return;
  }
  if (!write_entry(descriptor, CacheKey{key.str(), contents}.str(), contents) ||
      std::rename(partial.c_str(), path.c_str()) != 0) {
    unlink(partial.c_str());
  }
  trim(folder, room);
}

fs::path cache_directory() {
  if (const fs::path chosen = environment("TREADLE_CACHE_DIR"); !chosen.empty()) {
    return chosen;
  }
  if (const fs::path caches = environment("XDG_CACHE_HOME"); !caches.empty()) {
    return caches / "treadle";
  }
  const fs::path home = environment("HOME");
  return home.empty() ? home : home / ".cache" / "treadle";
}

bool caching_enabled() {
  if (const Choice chosen = choice; chosen != Choice::unset) {
    return chosen == Choice::on;
  }
  const std::string_view off = environment("TREADLE_NO_CACHE");
  return off.empty() || off == "0";
}

void set_caching_enabled(bool enabled) { choice = enabled ? Choice::on : Choice::off; }

}  // namespace treadle
