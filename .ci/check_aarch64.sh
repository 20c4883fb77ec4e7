#!/usr/bin/env bash
# Builds for AArch64, and runs the operator table on the NEON kernels under qemu.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
folder=$PWD/build/aarch64
root=$folder/root

# The target's libraries are unpacked in a folder of their own, and the system is left as it is.
unpack_libraries() {
    local libraries package
    mapfile -t libraries < <(library_packages | grep -E -e '-(dev|headers)$')
    mkdir -p "$folder"/apt/{lists,archives}/partial "$root"
    local apt=(apt-get -qq -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)"
        -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=true
        -o Dir::State::Lists="$folder/apt/lists" -o Dir::State::status=/dev/null
        -o Dir::Cache="$folder/apt")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends libcmocka-dev "${libraries[@]}"
    for package in "$folder"/apt/archives/*.deb; do
        dpkg --extract "$package" "$root"
    done
    # Absolute links would lead out of the folder.
    find "$root/usr/lib" -lname '/*' -exec sh -c 'ln -sfn "$0$(readlink "$1")" "$1"' "$root" {} \;
    touch "$root/complete"
}

[ -e "$root/complete" ] || unpack_libraries
cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DKILN_WERROR=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_SYSROOT="$root" \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_C_FLAGS_RELEASE=-O1 \
    -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER
cmake --build "$folder" --parallel "$(nproc)" --target test_operators
qemu-aarch64 -L "$root" "$folder/tests/test_operators" cpu
