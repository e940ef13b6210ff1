# The HLSL of the harness and of ONNX's node cases passes DXC's validator, for each target that this DXC knows.
# NNPASS_WORKLOADS=FOLDER adds the models in a folder, such as the one that bench/run.py fills.
source "$REPO/tests/wine/linux.sh"
targets=(d3d12:baseline-6.{0,4,6})

NNPASS_TEST_DEVICES=vulkan "$LINUX/d3d12_test" --gtest_also_run_disabled_tests '--gtest_filter=*WithDxc.*'
# One of those makes sure that model 6.10 is refused.
grep -l 'unable to parse shader model' "$DXC_STORE"/*.log | xargs rm

"$REPO/.venv/bin/python" "$REPO/tests/wine/compile_cases.py" "${targets[@]}"
for model in "$REPO/demo/upscale.onnx" ${NNPASS_WORKLOADS:+"$NNPASS_WORKLOADS"/*.onnx}; do
  shape=()
  [[ $model != "$REPO"/demo/* ]] || shape=(--shape 1x3x540x960)
  "$LINUX/nnpass" compile "$model" "${shape[@]}" "${targets[@]/#/--target=}" -o saved.nnp
done
