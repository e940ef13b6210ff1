# For the checks that run the Linux build with DXC, which source this. Each runs again inside with-dxc.
[[ -n ${DXC_SERVER:-} ]] || exec "$REPO/tests/wine/with-dxc" bash -euo pipefail "$0"

LINUX=$REPO/build/bin
export NNPASS_CACHE_MB=0 GALLIVM_PERF=nopt NNPASS_HLSL_COMPILER=$REPO/.hlsl/compile

# validated COMMAND... fails if Vulkan's validation layer objects to it.
validated() {
  LD_PRELOAD=$VULKAN_PRELOAD VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_KHRONOS_VALIDATION_VALIDATE_SYNC=true \
    VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=true "$@" >validated.txt 2>&1 ||
    { cat validated.txt && return 1; }
  if grep -m 3 -A 3 'Validation Error' validated.txt; then return 1; fi
  tail -n 1 validated.txt
}

NODE_CASES=("$REPO/.venv/bin/python" -m pytest --quiet --capture=no -p no:cacheprovider
  "$REPO/tests/python/test_node_cases.py::test_node_cases")
export NNPASS_ALL_CASES=1
