# ONNX Runtime's DirectML provider runs two networks on our DLL. NNPASS_NODE_CASES=PATTERN adds ONNX's node cases.
export ORT_DISABLE_TELEMETRY=1 NNPASS_DIRECTML_LOG=log.txt
headers=$(sed -n 's/^NNPASS_ORT_INCLUDE_DIR:PATH=//p' "$REPO/build-windows/CMakeCache.txt")
x86_64-w64-mingw32-gcc-posix -isystem "$headers" -o ort_client.exe "$REPO/tests/wine/ort_client.c"
cp "$REPO/build-windows/directml-wheel/onnxruntime/capi/onnxruntime.dll" "$BIN/DirectML.dll" .

"$REPO/.venv/bin/python" "$REPO/tests/wine/ort_cases.py" write cases "${NNPASS_NODE_CASES:-}"
printf '%s\n' cases/* | xargs -n 100 wine ort_client.exe
"$REPO/.venv/bin/python" "$REPO/tests/wine/ort_cases.py" compare cases
grep -q '^nnpass DirectML: version' log.txt
