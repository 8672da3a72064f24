# shellcheck shell=bash
# The set-up that ./run, ./test and tools/lint share. Its functions expect to run in $root.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
python=$root/build/venv/bin/python

product_packages=(
  ca-certificates cmake curl g++ ninja-build pkgconf
  libboost1.81-dev libboost-url1.81-dev libcli11-dev libcurl4-openssl-dev libfmt-dev libhwloc-dev libpcre2-dev
  libspdlog-dev libssl-dev libucx-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev
)
test_packages=(
  "${product_packages[@]}"
  binutils chromium-headless-shell iproute2 libboost-context1.81-dev libgmock-dev libgtest-dev libopenmpi-dev librapidcheck-dev
  libsimde-dev openmpi-bin openssl python3-venv qemu-user dpkg-dev file xz-utils
)
# shellcheck disable=SC2034 # tools/lint reads it.
lint_packages=("${test_packages[@]}" clang-format-19 clang-tidy-19 shellcheck)
# What is needed on a system where these scripts can neither check nor install it.
unchecked_packages=()

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

is_debian_12() { grep -qsx 'ID=debian' /etc/os-release && grep -qsx 'VERSION_ID="12"' /etc/os-release; }

apt_get() {
  local sudo=() proxies
  [[ $(id -u) == 0 ]] || sudo=(sudo)
  # sudo clears the environment.
  mapfile -t proxies < <(env | grep -E '^(https?|no)_proxy=')
  "${sudo[@]}" env "${proxies[@]}" DEBIAN_FRONTEND=noninteractive \
    apt-get -q -y -o DPkg::Lock::Timeout=600 "$@"
}

# install_debian_packages PACKAGE...
install_debian_packages() {
  local missing=() installed package
  if ! is_debian_12; then
    unchecked_packages=("$@")
    return
  fi
  installed=$(dpkg-query --show -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null) || true
  for package in "$@"; do
    [[ $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local advice="as root, run: apt-get update && apt-get install ${missing[*]}"
  [[ $(id -u) == 0 ]] || command -v sudo >/dev/null || die "packages are missing and there is no sudo; $advice"
  say "Installing ${missing[*]}"
  # A new machine has no package lists, and an old one may have stale ones.
  if apt-get --simulate install "${missing[@]}" &>/dev/null; then
    apt_get install --no-install-recommends "${missing[@]}" && return
  fi
  apt_get update || say "Some package lists could not be updated."
  apt_get install --no-install-recommends "${missing[@]}" || die "packages could not be installed; $advice"
}

# install_python_packages REQUIREMENTS_FILE
install_python_packages() {
  local stamp=build/venv/installed-${1##*/} system_python=python3
  if ! "$python" -c 'import pip' 2>/dev/null; then
    is_debian_12 && system_python=/usr/bin/python3
    "$system_python" -m venv --clear build/venv
  fi
  cat tools/requirements-*.txt | cmp -s - "$stamp" && return
  say "Installing the Python packages of $1"
  "$python" -m pip install --quiet --disable-pip-version-check --requirement "$1"
  cat tools/requirements-*.txt >"$stamp"
}

# As many compilers as there are cores, if there is memory for them. A container's limits count.
job_count() {
  local bytes_per_job=$((1500 << 20)) jobs bytes limit period
  jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  if read -r limit period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $limit != max ]]; then
    jobs=$((limit < jobs * period ? (limit + period - 1) / period : jobs))
  fi
  bytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\) kB$/\1/p' /proc/meminfo) << 10))
  for limit in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    if read -r limit 2>/dev/null <"$limit" && [[ $limit != max ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  jobs=$((bytes < jobs * bytes_per_job ? bytes / bytes_per_job : jobs))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 0 ? jobs : 1))}"
}

nvcc_release() { PATH=$PATH:/usr/local/cuda/bin nvcc --version 2>/dev/null | sed -nE 's/.*release ([0-9.]+).*/\1/p'; }

# One that knows every GPU that we build for.
has_nvcc() { printf '%s\n' 12.8 "$(nvcc_release)" | sort --version-sort --check=quiet; }

has_gpu() { [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]; }

# ON or OFF: CLEAVE_CUDA, or else whether there are a GPU and a compiler for it.
cuda_choice() {
  if [[ -n ${CLEAVE_CUDA:-} ]]; then
    [[ $CLEAVE_CUDA =~ ^(ON|OFF)$ ]] || die "CLEAVE_CUDA is $CLEAVE_CUDA, but must be ON or OFF"
    echo "$CLEAVE_CUDA"
  elif has_gpu && has_nvcc; then
    echo ON
  else
    ! has_gpu || say "There is a GPU, but no nvcc of 12.8 or later, so CUDA is left out."
    echo OFF
  fi
}

# build_folder PRESET
build_folder() { if [[ $1 == release ]]; then echo build; else echo "build-$1"; fi; }

# Keeps other runs of these scripts out of the build folders until the calling shell ends.
lock_build() {
  mkdir -p build
  exec 9>build/lock
  flock --nonblock 9 && return
  say "Waiting for another build in $root"
  flock 9
}

# False for a folder that was configured without a preset, or came along with a copy of the checkout.
has_our_cache() { grep -qsxF "CMAKE_CXX_COMPILER_LAUNCHER:FILEPATH=$root/tools/compile" "$1/CMakeCache.txt"; }

# configure PRESET [CMAKE_OPTIONS...]
configure() {
  local fresh=() cuda
  cuda=$(cuda_choice) || exit
  has_our_cache "$(build_folder "$1")" || fresh=(--fresh)
  if ((${#unchecked_packages[@]})); then
    say "This is not Debian 12, so nothing is installed for you. You need what Debian calls:"
    say "  ${unchecked_packages[*]}"
  fi
  cmake "${fresh[@]}" --log-level=WARNING --preset "$1" -DCLEAVE_CUDA="$cuda" "${@:2}" ||
    die "CMake could not set up the build; see above"
}

# build FOLDER [TARGET] prints nothing when there is nothing to do.
build() {
  ninja -C "$1" -j "$(job_count)" "${@:2}" |
    sed -u -E '/^ninja: (Entering directory|no work to do)|Re-checking globbed directories/d'
}

# Builds build/cleave alone, and lets warnings pass (see tools/compile). If ./test has switched the tests on,
# they stay on for as long as that works, as switching them off would discard their objects.
build_product() {
  if ! has_our_cache build || [[ CMakePresets.json -nt build/build.ninja ]] ||
    ! ninja -C build build.ninja &>/dev/null; then
    configure release -DCLEAVE_TESTS=OFF
  elif ! grep -qx "CLEAVE_CUDA:BOOL=$(cuda_choice 2>/dev/null)" build/CMakeCache.txt; then
    configure release
  fi
  CLEAVE_WARNED_OBJECTS=$root/build/warned-objects build build cleave || die "the build failed; see above"
}

# build_everything PRESET
build_everything() {
  local folder
  folder=$(build_folder "$1")
  configure "$1" -DCLEAVE_TESTS=ON
  if [[ -f $folder/warned-objects ]]; then
    (cd "$folder" && xargs --delimiter='\n' rm -f -- <warned-objects)
    rm "$folder/warned-objects"
  fi
  build "$folder"
}
