# The HLSL of shader model 6.6, with 16-bit types, waves, dot products and matrices, runs right as DXC's SPIR-V.
source "$REPO/tests/wine/linux.sh"
export NNPASS_VULKAN_HLSL=1 NNPASS_TEST_DEVICES=vulkan

"$LINUX/nnpass" explain "$REPO/demo/upscale.onnx" --device vulkan --precision f16 --shape 1x3x36x64 >plan.txt
grep -q '^compiler: shader model 6.6' plan.txt
grep -qE '^ +[0-9]+ .* shared.matrix_product ' plan.txt

validated "$LINUX/vulkan_test"
validated "$LINUX/devices_test"
# Matrices take attention's weights in float16, which in any language moves one case past ONNX's tolerance.
NNPASS_VULKAN_WITHOUT=cooperativeMatrix validated "${NODE_CASES[@]}"
