#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace treadle {

/// The name of an entry in the disk cache: a 128-bit hash of all that its contents depend on.
class CacheKey {
 public:
  CacheKey(std::initializer_list<std::string_view> parts);
  [[nodiscard]] const std::string& str() const { return digits_; }

 private:
  std::string digits_;
};

// The cache takes no lock and never fails: an entry that is missing, damaged or another user's is
// a miss, and one that cannot be written is dropped. Past $TREADLE_CACHE_SIZE megabytes (1024 by
// default), the entries that were used longest ago are removed.

[[nodiscard]] std::optional<std::string> load_cached(const CacheKey& key);
void store_cached(const CacheKey& key, std::string_view contents);

/// $TREADLE_CACHE_DIR, else `treadle` under $XDG_CACHE_HOME or ~/.cache. Empty if none is set.
[[nodiscard]] std::filesystem::path cache_directory();

/// True unless TREADLE_NO_CACHE=1 or `set_caching_enabled` says otherwise.
[[nodiscard]] bool caching_enabled();
void set_caching_enabled(bool enabled);

/// Turns the cache on or off while it lives.
class CacheMode {
 public:
  explicit CacheMode(bool enabled) { set_caching_enabled(enabled); }
  CacheMode(const CacheMode&) = delete;
  CacheMode& operator=(const CacheMode&) = delete;
  ~CacheMode() { set_caching_enabled(previous_); }

 private:
  bool previous_ = caching_enabled();
};

}  // namespace treadle
