# Wine has no shared handles, so Direct3D 11's bridge refuses, or with permission stages and gives every frame right.
if wine "$BIN/bridge_d3d11.exe" 3 70x9 2>refusal.txt; then exit 1; fi
grep NNPASS_STAGING_IF_NEEDED refusal.txt

for api in d3d12 vulkan; do
  wine "$BIN/bridge_d3d11.exe" 20 70x9 $api --allow-staging | tee $api.txt
  grep -q 'staged through the host: ' $api.txt
  grep -q 'all 20 frames of 70x9 read n + 1' $api.txt
done
