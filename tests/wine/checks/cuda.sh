# The Windows build finds NVIDIA's driver and NVRTC, compiles with the real NVRTC, and launches on a stand-in driver.
x86_64-w64-mingw32-g++-posix -std=c++20 -shared -static -s -I "$REPO/src" -I "$REPO/tests" -isystem "$REPO/build-windows/cuda" \
  -o nvcuda.dll "$REPO/tests/wine/nvcuda.cpp" "$REPO/tests/cuda/fake_driver.cpp"
model=("Z:$REPO/demo/upscale.onnx" --precision f16 --shape 1x3x36x64)
"$REPO/.venv/bin/python" -c 'import numpy; numpy.save("x.npy", numpy.zeros((1, 3, 36, 64), "f"))'

# The current folder is among those where Windows looks for the driver.
wine "$BIN/nnpass.exe" devices | tee without_nvrtc.txt
grep -q '^cuda .*not available.*nvrtc64_130_0.dll' without_nvrtc.txt

NNPASS_NVRTC=$(echo "$REPO"/build-windows/nvrtc-wheel/nvidia/cu13/bin/x86_64)
export NNPASS_NVRTC NNPASS_CACHE_MB=0
wine "$BIN/nnpass.exe" devices | tee devices.txt
grep -q '^cuda:0 .*H200 (sm_90a.*tensor cores' devices.txt

# With no device named, that one is taken.
wine "$BIN/nnpass.exe" run "${model[@]}" -i x.npy -o compiled.npy 2>&1 | tee compiled.txt
wine "$BIN/nnpass.exe" compile "${model[@]}" --target cuda:sm_90a -o saved.nnp
NNPASS_NVRTC=nowhere wine "$BIN/nnpass.exe" run saved.nnp --device cuda -i x.npy -o saved.npy 2>&1 | tee saved.txt
for log in compiled.txt saved.txt; do
  grep -qE '^nvcuda: [1-9][0-9]* cubins, [1-9][0-9]* launches' $log
  if grep -E 'misused|note' $log; then exit 1; fi
done
