# The HLSL of shader model 6.6, with 16-bit types, waves, dot products and matrices, runs right as DXC's SPIR-V.
source "$REPO/tests/wine/linux.sh"
export NNPASS_VULKAN_HLSL=1 NNPASS_TEST_DEVICES=vulkan

"$LINUX/nnpass" explain "$REPO/demo/upscale.onnx" --device vulkan --precision f16 --shape 1x3x36x64 >plan.txt
grep -q '^compiler: shader model 6.6' plan.txt
grep -qE '^ +[0-9]+ .* shared.matrix_product ' plan.txt

validated "$LINUX/vulkan_test"
validated "$LINUX/devices_test"
validated "${NODE_CASES[@]}"
