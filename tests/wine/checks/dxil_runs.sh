# DXIL of shader model 6.0, with waves, runs right on vkd3d 2.1: compiled on the spot, and saved.
source "$REPO/tests/wine/linux.sh"
libraries=$(echo "$REPO"/.vkd3d/usr/lib/*-linux-gnu)
on_new_vkd3d=("$libraries"/ld-linux*.so.* --library-path "$libraries")
export NNPASS_TEST_DEVICES=d3d12 VKD3D_DISABLE_EXTENSIONS=VK_EXT_debug_marker

# Were a trial to fail, all the rest would pass with model 5.1.
"${on_new_vkd3d[@]}" "$LINUX/nnpass" devices | tee devices.txt
grep -q ' shader model 6.0; no tensor cores' devices.txt

model=("$REPO/demo/upscale.onnx" --precision f16 --shape 1x3x14x24)
"$LINUX/nnpass" compile "${model[@]}" --target=d3d12:baseline{,-6.6,-6.0} -o saved.nnp
NNPASS_DXC=none NNPASS_HLSL_COMPILER='' "${on_new_vkd3d[@]}" "$LINUX/nnpass" explain saved.nnp --device d3d12 --profile >saved.txt
grep -q '^compiler: shader model 6.0$' saved.txt

# DirectML's descriptor tables need each buffer's stride.
validated "${on_new_vkd3d[@]}" "$LINUX/directml_graph" early.ppm
validated "${on_new_vkd3d[@]}" "$LINUX/directml_graph" --bind-late late.ppm
cmp early.ppm late.ppm

validated "${on_new_vkd3d[@]}" "$LINUX/vulkan_test" '--gtest_filter=Arithmetic.*:*SplitsDispatches*'
validated "${on_new_vkd3d[@]}" "$LINUX/devices_test"
validated "${on_new_vkd3d[@]}" "${NODE_CASES[@]}"
