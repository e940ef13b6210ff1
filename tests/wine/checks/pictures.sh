# nnpass.exe and the example give the CPU's pictures on Direct3D, with paths that are not ASCII.
export NNPASS_CACHE_DIR=кэш
cp "$REPO/demo/upscale.onnx" модель.onnx

wine "$BIN/nnpass.exe" devices
wine "$BIN/renderer_d3d12.exe" модель.onnx --check 10 64x36
wine "$BIN/renderer_d3d12.exe" модель.onnx 画像 1 64x36
for device in cpu d3d12; do
  wine "$BIN/nnpass.exe" run модель.onnx --device $device -i 画像/frame00000.png -o größer-$device.png
done
compgen -G 'кэш/*' >/dev/null

"$REPO/.venv/bin/python" - größer-{cpu,d3d12}.png <<'END'
import sys

import numpy as np
from PIL import Image

cpu, d3d12 = (np.asarray(Image.open(path), int) for path in sys.argv[1:])
assert cpu.shape[:2] == (144, 256) and cpu.std() > 10, "the CPU's picture is wrong"
assert abs(cpu - d3d12).max() <= 1, "Direct3D's picture is not the CPU's"
END
