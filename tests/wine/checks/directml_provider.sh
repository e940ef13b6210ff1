# ONNX Runtime's DirectML provider runs whole networks on our DLL.
export NNPASS_DIRECTML_LOG=log.txt
"$REPO/tests/wine/install-ort-client" ours "$BIN/DirectML.dll"

"$REPO/.venv/bin/python" "$REPO/tests/wine/ort_cases.py" networks ours/ort_client.exe
grep -q '^nnpass DirectML: version' log.txt
