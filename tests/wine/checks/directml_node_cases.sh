# Through ONNX Runtime's DirectML provider, our DLL passes each of ONNX's node cases that Microsoft's passes.
# NNPASS_NODE_CASES=PATTERN picks some.
export NNPASS_DIRECTML_LOG=log.txt
"$REPO/tests/wine/install-ort-client" ours "$BIN/DirectML.dll"
"$REPO/tests/wine/install-ort-client" microsoft "$REPO/build-windows/directml-wheel/onnxruntime/capi/DirectML.dll"

"$REPO/.venv/bin/python" "$REPO/tests/wine/ort_cases.py" nodes {ours,microsoft}/ort_client.exe "${NNPASS_NODE_CASES:-}"
grep -q '^nnpass DirectML: version' log.txt
