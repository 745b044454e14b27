#!/usr/bin/env bash
# Builds what an ordinary build leaves out. The generic path without threads, and NEON under qemu,
# must give the same values as the ordinary build; HIP is compiled for gfx90a and not run.
#
# Needs x86-64, python3, a CMake newer than Debian's 3.25, and Debian 12's
#   g++-aarch64-linux-gnu qemu-user hipcc libamdhip64-dev rocm-device-libs
set -euo pipefail
package=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() {
  local name=$1 target=$2
  shift 2
  echo "building $name"
  if ! {
    cmake -S "$package" -B "$work/$name" -DFRAZIL_BUILD_MODULE=OFF -DFRAZIL_CUDA=off "$@" &&
      cmake --build "$work/$name" --target "$target" --parallel "$(nproc)"
  } >"$work/log" 2>&1; then
    cat "$work/log"
    exit 1
  fi
}

# The first line of the output names the kernels, and the others are digests.
agrees() {
  local kernels=$1
  shift
  "$@" >"$work/digests"
  diff <(echo "$kernels" && tail -n +2 "$work/expected") "$work/digests"
  echo "$kernels: $(($(wc -l <"$work/digests") - 1)) draws agree"
}

build ordinary chacha_digests
"$work/ordinary/chacha_digests" >"$work/expected"

build generic chacha_digests -DFRAZIL_GENERIC_ONLY=ON -DFRAZIL_THREADS=OFF
agrees "generic, no threads" "$work/generic/chacha_digests"

build neon chacha_digests -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
agrees "neon, threads" qemu-aarch64 -L /usr/aarch64-linux-gnu "$work/neon/chacha_digests"

libraries=/usr/lib/x86_64-linux-gnu
HIP_PLATFORM=amd build hip chacha_core -DFRAZIL_HIP=ON -DFRAZIL_GENERIC_ONLY=ON \
  -DCMAKE_HIP_ARCHITECTURES=gfx90a -DCMAKE_HIP_COMPILER=clang++-15 \
  -DCMAKE_HIP_COMPILER_ROCM_LIB=$libraries \
  -DCMAKE_HIP_FLAGS="--rocm-path=/usr --rocm-device-lib-path=$libraries/amdgcn/bitcode"
grep -q amdhsa--gfx90a "$work/hip/libchacha_core.a"
echo "hip: compiled for gfx90a"
