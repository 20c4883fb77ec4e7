#!/usr/bin/env bash
# Runs clang-tidy on the GPU kernels. A kernel is whole only with a layer's shapes, so this checks
# the sources that real builds generate. They stay in the build folder, since a finding's line
# number is a line of one of them.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=build/kernel-sources
rm -rf $folder
cmake --build --preset default --parallel "$(nproc)" --target kiln_cli test_cuda_compile

KILN_GPU_SOURCES=$folder/cuda build/tests/test_cuda_compile >/dev/null 2>&1
# Only a picture brings in the kernels that resize it and select its boxes.
.venv/bin/python -c "import PIL.Image; PIL.Image.new('RGB', (8, 8)).save('$folder/black.png')"
KILN_GPU_SOURCES=$folder/opencl KILN_CACHE_DIR=$folder/cache build/kiln detect --device opencl \
    tests/data/layers/darknet-yolo-two-heads/net.{cfg,weights} $folder/black.png >/dev/null

for kernel in $(git ls-files '*.cl' '*.cu' ':!*/nothing.cl'); do
    if ! compgen -G "$folder/*/*-${kernel##*/}" >/dev/null; then
        echo "No case of the operator table builds $kernel" >&2
        exit 1
    fi
done

# With one layer's constants filled in, these flag what only other layers use, and the generated
# macros. The analyser also gives up on the loops that fill an array.
left_out=-bugprone-branch-clone,-bugprone-integer-division,-bugprone-macro-parentheses
left_out+=,-misc-redundant-expression,-misc-unused-parameters,-clang-analyzer-deadcode.DeadStores
left_out+=,-clang-analyzer-core.uninitialized.Assign
tidy() {
    clang-tidy --quiet --checks="$left_out" "$@" -w 2>&1 | sed '/ warnings\? generated/d'
}
tidy $folder/opencl/* -- -x cl -cl-std=CL1.2
tidy $folder/cuda/* -- -x cuda -std=c++17 --cuda-device-only --cuda-gpu-arch=sm_86 -nocudainc \
    -nocudalib -include "$PWD/.ci/nvrtc_builtins.h"
