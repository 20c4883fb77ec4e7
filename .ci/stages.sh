# shellcheck shell=bash
# The stages of .ci/run.

set_up_ci() {
    set_up_tests ccache:ccache clang-format:clang-format clang-tidy:clang-tidy dot:graphviz \
        gcc-aarch64-linux-gnu qemu-user
    install_python_packages .ci/requirements.txt
    # The packages compile the same files as the tests' build, so the cache serves them.
    export CMAKE_C_COMPILER_LAUNCHER=ccache
    cmake --preset default --log-level=WARNING -DKILN_WERROR=ON "${test_options[@]}" >/dev/null
    # The sanitizers' tests compile the same OpenCL kernels as the others.
    export POCL_CACHE_DIR=$PWD/build/pocl-cache
}

sources() {
    git ls-files -z -- "$@"
}

stage_tests() {
    ./bootstrap test --durations=10
}

stage_format() {
    sources '*.[ch]' '*.cu' '*.cuh' '*.cl' | xargs -0 clang-format --dry-run --Werror
}

stage_python_lint() {
    local status=0
    .venv/bin/ruff check || status=1
    .venv/bin/ruff format --diff || status=1
    sources '*.py' ':!tests' | xargs -0 .venv/bin/mypy || status=1
    return $status
}

stage_includes() {
    .venv/bin/python .ci/check_includes.py
}

stage_sanitizers() {
    build sanitize
    ctest --preset sanitize --parallel "$(nproc)"
}

stage_threads() {
    build threads
    ctest --preset threads
}

stage_aarch64() {
    .ci/check_aarch64.sh
}

stage_packages() {
    .ci/check_packages.sh
}

# Every C file, with the flags and the generated headers of the tests' build.
stage_tidy() {
    local file
    for file in $(git ls-files '*.c'); do
        if ! grep -qF "\"file\": \"$PWD/$file\"" build/compile_commands.json; then
            echo "The tests' build does not compile $file, so it cannot be checked" >&2
            return 1
        fi
    done
    sources '*.c' | xargs -0 -P "$(nproc)" -n 4 clang-tidy -p build --quiet 2>&1 |
        sed '/ warnings\? generated\.$/d'
}

stage_tidy_kernels() {
    .ci/tidy_kernels.sh
}
