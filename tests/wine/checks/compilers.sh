# Which compilers the Windows build loads, and what it keeps of them.
cp "$BIN"/nnpass.{exe,dll} .
model=("Z:$REPO/demo/upscale.onnx" --shape 1x3x14x24)
export NNPASS_CACHE_DIR=cache
count_cached() { find cache -type f | wc -l; }

# An old d3dcompiler_47.dll beside the program is left alone. This one has no functions at all.
echo 'int unused;' | x86_64-w64-mingw32-gcc-posix -shared -x c -o d3dcompiler_47.dll -
NNPASS_HLSL_COMPILER='' WINEDLLOVERRIDES="d3dcompiler_47=n,b;$WINEDLLOVERRIDES" wine nnpass.exe devices | tee devices.txt
grep -q '^d3d12:0 ' devices.txt
rm d3dcompiler_47.dll

# Another build of the compiler, at the same path, does not get the first one's bytecode.
for build in 1 1 2; do
  [[ -f $build.dll ]] || SOURCE_DATE_EPOCH=$build x86_64-w64-mingw32-gcc-posix -shared -static -o $build.dll \
    "$REPO/tests/wine/compiler_bridge.c" -ld3dcompiler
  cp $build.dll fxc.dll
  NNPASS_HLSL_COMPILER=fxc.dll wine nnpass.exe compile "${model[@]}" --target d3d12:baseline -o saved.nnp
  cached+=("$(count_cached)")
done
((cached[0] > 0 && cached[1] == cached[0] && cached[2] == 2 * cached[0]))

# DXC is found beside the program, and nowhere else.
mkdir elsewhere && cp "$REPO/.dxc/dxcompiler.dll" elsewhere
if env -C elsewhere wine ../nnpass.exe compile "${model[@]}" --target d3d12:baseline-6.6 -o saved.nnp 2>refusal.txt; then exit 1; fi
grep 'no dxcompiler.dll beside the program' refusal.txt
mv elsewhere/dxcompiler.dll .
wine nnpass.exe compile "${model[@]}" --target=d3d12:baseline{,-6.6} -o saved.nnp
grep -qa DXIL saved.nnp

# Wine 10 cannot run DXIL, so it gets model 5.1, from that file too, and explain says why.
wine nnpass.exe explain saved.nnp --device d3d12 >plan.txt
grep '^compiler: shader model 5.1; no model 6: ' plan.txt
if grep 'compiled again' plan.txt; then exit 1; fi
