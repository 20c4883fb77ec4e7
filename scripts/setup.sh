# shellcheck shell=bash
# Set-up steps that ./bootstrap and .ci/run share. They run in the repository's root, and do nothing
# when what they need is there.

# pip is told not to compile modules, so Python has to keep those that it compiles on first use.
unset PYTHONDONTWRITEBYTECODE

test_options=(-DKILN_BUILD_TESTS=ON -DKILN_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$PWD/.venv/bin/python")

# Prints the Debian packages that the build's kiln_require and kiln_note_missing calls name.
library_packages() {
    grep -rhoE --include=CMakeLists.txt '^ *kiln_(require|note_missing)\(.*\)' CMakeLists.txt src cli |
        sed -E 's/.*[ (](.*)\)/\1/'
}

# install_packages PACKAGE...: one written as COMMAND:PACKAGE is not needed if COMMAND is on the PATH.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu, so nothing is installed. kiln needs: ${*##*:}" >&2
        return
    fi
    local package missing=()
    for package in "$@"; do
        if [[ $package == *:* ]]; then
            command -v "${package%:*}" >/dev/null || missing+=("${package#*:}")
        elif [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) != *[ih]i* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0

    echo "Installing ${missing[*]}" >&2
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3
        -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "That needs root, and there is no sudo. As root: apt-get install ${missing[*]}" >&2
            return 1
        fi
        apt=(sudo "${apt[@]}")
    fi
    # An unrelated source that fails to update should not stop the install.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# install_python_packages FILE: installs a requirements file in .venv, again whenever it changes.
install_python_packages() {
    local stamp=.venv/installed-${1//\//-}
    if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
        python3 -m venv --clear .venv
    fi
    if ! cmp -s "$1" "$stamp"; then
        echo "Installing $1 in .venv" >&2
        .venv/bin/python -m pip install --quiet --no-compile --requirement "$1"
        cp "$1" "$stamp"
    fi
}

# The tests compile the CUDA kernels. That takes NVRTC, but no GPU and no toolkit.
provide_nvrtc() {
    local version
    for version in 13 12 11.2; do
        if .venv/bin/python -c "import ctypes; ctypes.CDLL('libnvrtc.so.$version')" 2>/dev/null; then
            return
        fi
    done
    .venv/bin/python -m pip install --quiet 'nvidia-cuda-nvrtc>=13,<14'
    local library
    library=$(find "$PWD/.venv" -name libnvrtc.so.13 -print -quit)
    export LD_LIBRARY_PATH=${library%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# set_up_build [PACKAGE...]
set_up_build() {
    local libraries
    mapfile -t libraries < <(library_packages)
    install_packages cc:gcc libc6-dev cmake:cmake ninja:ninja-build "${libraries[@]}" "$@"
}

# set_up_tests [PACKAGE...]: PoCL runs the GPU kernels on the processor.
set_up_tests() {
    set_up_build libcmocka-dev pocl-opencl-icd ocl-icd-libopencl1 python3-venv python3-dev \
        libdlpack-dev ffmpeg:ffmpeg "$@"
    install_python_packages tests/requirements.txt
    provide_nvrtc
}

# build PRESET [CMAKE OPTION...]
build() {
    # A folder that plain cmake made keeps its generator.
    local folder=build/${1#default} generator
    generator=$(sed -n 's/^CMAKE_GENERATOR:INTERNAL=//p' "$folder/CMakeCache.txt" 2>/dev/null) || true
    cmake --preset "$1" -G "${generator:-Ninja}" --log-level=WARNING "${@:2}" >&2
    cmake --build --preset "$1" --parallel "$(nproc)" >&2
}

# make_packages FOLDER [CMAKE OPTION...]: a .deb, a portable tarball and a wheel. They are built
# one after another in build/packages, so the library is compiled once.
make_packages() {
    set_up_build dpkg-dev file python3-venv python3-dev libdlpack-dev
    install_python_packages packaging/requirements.txt
    local folder=build/packages portable
    local options=(-DKILN_BUILD_TESTS=OFF -DKILN_BUILD_EXAMPLES=OFF "${@:2}")
    rm -rf $folder
    for portable in OFF ON; do
        cmake -S . -B $folder -G Ninja --log-level=WARNING -DKILN_PORTABLE=$portable \
            -DCMAKE_INSTALL_LIBDIR=lib "${options[@]}"
        cmake --build $folder --parallel "$(nproc)"
        cpack --config $folder/CPackConfig.cmake -B $folder/out
    done
    # auditwheel adds the libraries, under names that cannot clash with other packages' copies.
    CMAKE_ARGS="-DKILN_PORTABLE=OFF ${options[*]}" .venv/bin/python -m pip wheel --quiet --no-deps \
        --no-build-isolation --config-settings build-dir=$folder --wheel-dir $folder/out .
    PATH=$PWD/.venv/bin:$PATH auditwheel repair --wheel-dir "$1" $folder/out/*.whl
    cp $folder/out/*.deb $folder/out/*.tar.gz "$1"
    rm -rf $folder
}
