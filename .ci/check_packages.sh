#!/usr/bin/env bash
# Makes the packages, removes their build folder, installs each outside the checkout, and uses it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
repository=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "$*" >&2
    exit 1
}

# The program's main job.
check_program() {
    "$1" time yolov3-tiny --device cpu --shape 1x3x96x96 --runs 2 --no-ceilings --json - |
        grep per_layer_info >/dev/null
}

# check_bundled FILE FOLDER: every library but glibc's comes from the folder.
check_bundled() {
    if ldd "$1" | grep -vE "linux-vdso|ld-linux|lib(c|dl|m|mvec|pthread|rt${3:-})\.so| $2/"; then
        fail "$1 needs libraries that are not bundled"
    fi
}

check_library() {
    local prefix=$1 header symbols
    (($(stat -Lc %s "$prefix/lib/libkiln.so") < 5000000)) || fail "libkiln.so is over 5 MB"
    symbols=$(nm -D --defined-only "$prefix/lib/libkiln.so" && nm -g --defined-only "$prefix/lib/libkiln.a")
    if grep -E '^[0-9a-f]+ . ' <<<"$symbols" | grep -v ' kiln_'; then
        fail "the libraries define symbols without the kiln_ prefix"
    fi
    for header in "$prefix"/include/kiln/*.h; do
        local flags=(-Wall -Wextra -Wpedantic -Werror -fsyntax-only "-I$prefix/include")
        echo "#include <kiln/${header##*/}>" | cc -x c -std=c99 "${flags[@]}" -
        echo "#include <kiln/${header##*/}>" | c++ -x c++ -std=c++11 "${flags[@]}" -
    done
}

check_deb() {
    local prefix=$scratch/deb/usr flags
    dpkg --extract dist/*.deb deb
    dpkg --field dist/*.deb Depends | grep libcjson1 >/dev/null
    check_program "$prefix/bin/kiln"
    check_library "$prefix"
    grep -F '\-\-precision' "$prefix/share/man/man1/kiln.1" >/dev/null
    "$prefix/libexec/kiln/tensorrt-time" --help | grep tensorrt-time >/dev/null

    source "$prefix/share/bash-completion/completions/kiln"
    COMP_WORDS=(kiln time --prec) COMP_CWORD=2
    _kiln "$prefix/bin/kiln" --prec
    [ "${COMPREPLY[*]}" = --precision ]

    flags=$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --static --cflags --libs kiln)
    # shellcheck disable=SC2086
    cc "$prefix/share/doc/kiln/examples/profile.c" -o static ${flags/-lkiln/-l:libkiln.a}
    ./static "$repository/tests/data/layers/darknet-sam/net.cfg"

    cmake -S "$prefix/share/doc/kiln/examples" -B static-examples -G Ninja \
        "-DCMAKE_PREFIX_PATH=$prefix" -DKILN_LIBRARY=kiln::static
    cmake --build static-examples --target example_run
    static-examples/run "$repository"/tests/data/layers/darknet-sam/net.{cfg,weights}
}

check_tarball() {
    local prefix=$scratch/tarball
    mkdir "$prefix"
    tar -xf dist/*.tar.gz -C "$prefix" --strip-components=1
    check_program "$prefix/bin/kiln"
    check_bundled "$prefix/bin/kiln" "$prefix"
    check_bundled "$prefix/lib/libkiln.so" "$prefix"
    cmake -S "$prefix/share/doc/kiln/examples" -B examples -G Ninja "-DCMAKE_PREFIX_PATH=$prefix"
    cmake --build examples
    KILN_PROGRAM=$prefix/bin/kiln KILN_EXAMPLES=examples \
        "$repository/.venv/bin/python" -m pytest -q "$repository/tests/cli/test_examples.py"
}

check_wheel() {
    local wheels=(dist/*.whl)
    python3 -m venv wheel
    wheel/bin/pip install --quiet --no-compile --constraint "$repository/.ci/constraints.txt" \
        "${wheels[0]}[ray]" pillow pytest
    check_program wheel/bin/kiln
    # Every system that runs wheels has zlib, so they leave it out.
    check_bundled "$scratch"/wheel/lib/*/site-packages/kiln/_native.abi3.so "$scratch" '|z'
    wheel/bin/python -c 'import kiln.ray'
    wheel/bin/kiln-ray --help >/dev/null
    KILN_PROGRAM=wheel/bin/kiln wheel/bin/python -m pytest -q "$repository/tests/python"
}

# It installs the last commit. Leaving out optimisation makes the build several times quicker.
check_git_url() {
    wheel/bin/pip uninstall --quiet --yes kiln-nn
    CMAKE_ARGS=-DCMAKE_C_FLAGS_RELEASE=-O0 wheel/bin/pip install --quiet --no-compile \
        "git+file://$repository"
    check_program wheel/bin/kiln
    KILN_PROGRAM=wheel/bin/kiln wheel/bin/python -m pytest -q \
        "$repository/tests/python/test_vision_binding.py"
}

install_packages c++:g++ pkg-config:pkg-config
make_packages "$scratch/dist" -DKILN_WERROR=ON
cd "$scratch"
ls -l dist
check_deb
check_tarball
check_wheel
check_git_url
