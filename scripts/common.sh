# Shared by the scripts in this folder: installs packages, and builds into build/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
build=${TREADLE_BUILD_DIR:-$PWD/build}

# Installs those of the named Debian or Ubuntu packages that are missing.
install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs Python packages into .venv, and puts it on the path.
install_python_packages() {
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  export PATH=$PWD/.venv/bin:$PATH
  pip install --quiet "$@"
}

# Builds the library, the command and the Python module, and puts them on the paths.
# The arguments go to CMake.
build_treadle() {
  install_packages $(<scripts/packages.txt)
  install_python_packages "nanobind>=2.4" numpy
  cmake -S . -B "$build" -G Ninja -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    --log-level=WARNING "$@"
  cmake --build "$build" --parallel "$(nproc)"
  export PATH=$build:$PATH PYTHONPATH=$build/python
}
