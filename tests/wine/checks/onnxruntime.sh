# Direct3D 11's frames go through Microsoft's own onnxruntime.dll, and are those of its CPU provider.
export ORT_DISABLE_TELEMETRY=1
wine "$BIN/ort_d3d11.exe" "$REPO/build-windows/wheels/onnxruntime/capi/onnxruntime.dll" "$REPO/demo/upscale.onnx" \
  3 32x18 --allow-staging
