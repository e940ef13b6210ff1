# Single operators give the same on our DLL as on Microsoft's: all that scripts/test runs, and random descriptions.
export NNPASS_DIRECTML_LOG=log.txt ORT_DISABLE_TELEMETRY=1 PYTHONPATH=$REPO/tests/directml
build=$REPO/build-windows
NNPASS_DIRECTML_HEADER=$(sed -n 's/^NNPASS_DIRECTML_HEADER:FILEPATH=//p' "$build/CMakeCache.txt")
export NNPASS_DIRECTML_HEADER

x86_64-w64-mingw32-g++-posix -std=c++20 -static -DNOMINMAX -DWIN32_LEAN_AND_MEAN -I "$REPO/examples" \
  -I "$REPO/tests/directml" -isystem "$build/src/apps/directml/include" -o runner.exe \
  "$REPO/tests/wine/directml_runner.cpp" "$REPO/tests/directml/driver.cpp" \
  "$build/examples/renderer/d3d12/librenderer_d3d12_gpu.a" -ld3d12 -ld3dcompiler
cp "$BIN/DirectML.dll" ours.dll
cp "$build/directml-wheel/onnxruntime/capi/DirectML.dll" microsofts.dll

"$REPO/.venv/bin/python" "$REPO/tests/wine/directml_oracle.py" runner.exe {ours,microsofts}.dll "${NNPASS_DIRECTML_SEEDS:-30}"
grep -q '^nnpass DirectML: version' log.txt
