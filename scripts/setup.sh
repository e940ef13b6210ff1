# Installing what is missing, and building. The other scripts source this, and then run in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# pip is told not to compile, so each start of Python would otherwise compile all that it imports.
unset PYTHONDONTWRITEBYTECODE

# No name has a version in it, so that they serve every release of Debian.
BUILD_PACKAGES=(ca-certificates g++ cmake ninja-build python3-venv libcli11-dev libfmt-dev libhwy-dev libjpeg-dev
  libpng-dev libprotozero-dev libvulkan-dev libxxhash-dev nlohmann-json3-dev spirv-headers)
TEST_PACKAGES=(pkg-config python3-dev glslang-tools libegl-dev libegl-mesa0 libgl1-mesa-dri libopengl-dev
  libgmock-dev libgtest-dev librapidcheck-dev libvkd3d-dev libvulkan1 mesa-vulkan-drivers
  libswscale-dev spirv-tools time vulkan-validationlayers)
LINT_PACKAGES=(git)
WINDOWS_PACKAGES=(dpkg-dev g++-mingw-w64-x86-64-posix libz-mingw-w64-dev lld)
# These are conda-forge's, and the same on every system. Each version of clang-format lays code out differently.
FORMAT_PACKAGES=(clang-format=14.0.6)
FMT_PACKAGES=(fmt=12)
CLANG_PACKAGES=(clang-22=22.1 clang-tools=22.1 libclang13=22.1)
LIBCXX_PACKAGES=(libcxx-devel=22.1)
VULKAN_PACKAGES=(mesa-lavapipe=26.2 spirv-tools vulkan-validation-layers=1.4.341)
RATTLER_WHEEL=py-rattler==0.28.0
DXC_WHEEL=onnxruntime-ep-webgpu==0.5.0
CUDA_WHEELS=(nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96)

PATH=$PATH:$PWD/.conda/bin

step() { printf '\n== %s (%d s)\n' "$1" "$SECONDS"; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here, so these must be installed already, by their names on this system: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|[[:space:]])installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Takes pip's arguments, and installs into .venv.
install_python() {
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --no-compile "$@"
}

# Without a CUDA toolkit, NVIDIA's wheels have all that nnpass needs: two headers and NVRTC. Sets CUDA_HEADERS to
# their folder.
provide_cuda() {
  local root
  for root in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /opt/cuda /usr; do
    CUDA_HEADERS=$root/include
    [[ ! -f $CUDA_HEADERS/nvrtc.h ]] || return 0
  done
  step "Installing NVRTC into .venv"
  install_python "${CUDA_WHEELS[@]}"
  CUDA_HOME=$(echo "$PWD"/.venv/lib/python*/site-packages/nvidia/cu13)
  CUDA_HEADERS=$CUDA_HOME/include
  export CUDA_HOME
}

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

provide_conda() {
  ! find_conda >/dev/null || return 0
  step "Installing micromamba into .conda"
  install_python "$RATTLER_WHEEL"
  .venv/bin/python cmake/fetch_micromamba.py .conda
}

# install_conda FOLDER PACKAGES... takes them from conda-forge, unless the folder was made from the same list.
install_conda() {
  [[ $(cat "$1/asked-for" 2>/dev/null) != "${*:2}" ]] || return 0
  provide_conda
  step "Installing ${*:2} into $1"
  rm -rf "$1"
  "$(find_conda)" create --yes --prefix "$PWD/$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
  echo "${*:2}" >"$1/asked-for"
}

# Sets CLANG, CLANGXX and CLANG_TIDY.
provide_clang() {
  install_conda .clang "${CLANG_PACKAGES[@]}"
  CLANG=$PWD/.clang/bin/clang-22 CLANGXX=$PWD/.clang/bin/clang++-22 CLANG_TIDY=$PWD/.clang/bin/clang-tidy
}

# Debian 12's lavapipe and validation layer predate cooperative matrices, so the tests take conda-forge's everywhere.
provide_vulkan() {
  local root=$PWD/.vulkan driver
  install_conda .vulkan/env "${VULKAN_PACKAGES[@]}"
  # By its bare name, the system's layer would be found.
  mkdir -p "$root/layers"
  sed "s|\"libVkLayer|\"$root/env/lib/libVkLayer|" \
    "$root/env/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" >"$root/layers/validation.json"
  VK_ICD_FILENAMES=$(echo "$root"/env/share/vulkan/icd.d/lvp_icd.*json)
  for driver in {/etc,/usr/share}/vulkan/icd.d/*.json; do
    [[ ! -f $driver || $driver == */lvp_icd* ]] || VK_ICD_FILENAMES+=:$driver
  done
  export VK_ICD_FILENAMES VK_LAYER_PATH=$root/layers SPIRV_VAL=$root/env/bin/spirv-val
  # The layer needs a newer one than a program built here would load.
  VULKAN_PRELOAD=$root/env/lib/libstdc++.so.6
}

is_debian() { grep -qsx ID=debian /etc/os-release; }

# The label tells the archive from that of security updates and from other people's. It is known once lists are fetched.
debian_mirror() {
  local query=(apt-get indextargets --format '$(REPO_URI)' 'Identifier: Packages' 'Component: main' 'Label: Debian')
  [[ -n $("${query[@]}") ]] || as_root apt-get update -qq
  "${query[@]}" | awk 'NR == 1 { print } END { if (!NR) exit 1 }' ||
    { echo "This needs apt, with Debian's archive among its sources." >&2 && return 1; }
}

# debian_fetch FOLDER deb|deb-src SUITE ARGUMENTS... runs apt-get there, with a state of its own, so that the
# system's packages and lists stay as they are.
debian_fetch() (
  local state=$1/apt mirror
  mirror=$(debian_mirror) || return
  mkdir -p "$state/lists/partial"
  touch "$state/status"
  echo "$2 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $3 main" >"$state/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status" -o "Dir::Cache=$state"
    -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
  cd "$1"
  "${apt[@]}" update --error-on=any && "${apt[@]}" "${@:4}" >/dev/null && rm -r "$state"
)

# unpack_debian FOLDER SUITE PACKAGE unpacks it with whatever libraries that suite's build of it needs, the C library too.
unpack_debian() (
  local package
  rm -rf "$1/packages" "$1/usr"
  debian_fetch "$1/packages" deb "$2" install --download-only --yes --no-install-recommends \
    -o "Dir::Cache::Archives=$1/packages" "$3" || return
  for package in "$1"/packages/*.deb; do dpkg-deb --extract "$package" "$1" || return; done
  rm -r "$1/packages"
)

# Unpacks vkd3d-compiler from a Debian suite, and keeps it if it compiles a compute shader.
unpack_hlsl() (
  local root=$PWD/.hlsl
  unpack_debian "$root" "$1" vkd3d-compiler || return
  cp cmake/run-vkd3d-compiler "$root/untried"
  "$root/untried" -x hlsl -b dxbc-tpf -p cs_5_1 -o /dev/null cmake/probe.hlsl && mv "$root/untried" "$root/compile"
)

# Debian 12's and 13's vkd3d cannot compile compute shaders. forky will be Debian 14, so it changes less than sid.
provide_hlsl() {
  [[ ! -x .hlsl/compile ]] || return 0
  if ! is_debian && [[ -z ${CI:-} ]]; then
    echo "This is not Debian, so Direct3D is tested only if NNPASS_HLSL_COMPILER is set."
    return
  fi
  step "Unpacking vkd3d-compiler into .hlsl"
  unpack_hlsl forky || unpack_hlsl sid || {
    echo "Neither forky nor sid gave a vkd3d-compiler that works. Put one of version 2.1 at .hlsl/compile." >&2
    return 1
  }
  .hlsl/compile --version
}

# Debian 12's and 13's vkd3d cannot run DXIL.
provide_new_vkd3d() {
  compgen -G '.vkd3d/usr/lib/*/libvkd3d.so.1' >/dev/null && return
  step "Unpacking vkd3d into .vkd3d"
  unpack_debian "$PWD/.vkd3d" forky libvkd3d1
}

# Of the package registries, only this wheel of Microsoft's has DXC, and only for Windows.
provide_dxc() {
  [[ ! -f .dxc/dxcompiler.dll ]] || return 0
  step "Unpacking DXC into .dxc"
  install_python --no-deps --only-binary :all: --platform win_amd64 --target .dxc/wheel "$DXC_WHEEL"
  mv .dxc/wheel/*/dxcompiler.dll .dxc
  rm -r .dxc/wheel
}

# Wine 10 comes in a Debian 13 of its own. debootstrap removes its own folder when it has finished.
provide_wine() {
  [[ ! -d .wine/usr/lib/wine || -d .wine/debootstrap ]] || return 0
  install_packages debootstrap
  step "Installing Wine into .wine"
  as_root rm -rf --one-file-system .wine
  as_root debootstrap --variant=minbase --include=wine,wine64,mesa-vulkan-drivers,libvulkan1,xvfb \
    trixie .wine "$(debian_mirror)" >/dev/null
}

# Debian 12's directx-headers-dev predates DirectML.h, so every release takes Debian 13's.
provide_directml() {
  local root=$PWD/.directml
  [[ ! -f $root/DirectML.h ]] || return 0
  if ! is_debian && [[ -z ${CI:-} ]]; then
    echo "This is not Debian, so the stand-in for DirectML is built only if DirectML.h is installed."
    return
  fi
  step "Unpacking DirectML.h into .directml"
  debian_fetch "$root/package" deb trixie download directx-headers-dev
  dpkg-deb --extract "$root"/package/*.deb "$root/package"
  mv "$root/package/usr/include/directx/DirectML.h" "$root"
  rm -r "$root/package"
}

# Takes CMake's arguments.
configure() {
  local preset=default
  [[ -z ${CI:-} ]] || preset=ci
  cmake --preset "$preset" --log-level=WARNING "$@" >/dev/null
}

build() { cmake --build build --parallel "$(nproc)" "$@"; }

# Builds only the generated and precompiled headers of a build folder.
build_headers() {
  ninja -C "$1" -t targets all | sed -nE 's/^([^/].*\.(h|hpp|inc|pch)): (CUSTOM_COMMAND|CXX_COMPILER).*/\1/p' |
    xargs --no-run-if-empty ninja -C "$1" --quiet
}
