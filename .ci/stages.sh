# shellcheck shell=bash
# The stages of .ci/run.

set_up_ci() {
    set_up_tests ccache:ccache clang-format:clang-format clang-tidy:clang-tidy
    install_python_packages .ci/requirements.txt
    # The packages compile the same files as the tests' build, so the cache serves them.
    export CMAKE_C_COMPILER_LAUNCHER=ccache
    cmake --preset default --log-level=WARNING -DKILN_WERROR=ON -DKILN_BUILD_TESTS=ON >/dev/null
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

# Checks the files that the sanitizers' build compiles, with its flags and generated headers.
stage_tidy() {
    build sanitize
    sources '*.c' | grep -zFf <(sed -n "s|.*\"file\": \"$PWD/\(.*\)\".*|\1|p" build/sanitize/compile_commands.json) |
        xargs -0 -P "$(nproc)" -n 4 clang-tidy -p build/sanitize --quiet 2>&1 |
        sed '/ warnings\? generated\.$/d'
}
