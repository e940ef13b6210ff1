# A program that was linked against DirectML gets our DLL, and the right picture, whenever it binds.
export NNPASS_DIRECTML_LOG=log.txt
cp "$BIN/directml_graph.exe" "$BIN/DirectML.dll" .

wine directml_graph.exe early.ppm
wine directml_graph.exe --bind-late late.ppm
cmp early.ppm late.ppm
[[ $(grep -c '^nnpass DirectML: version' log.txt) == 2 ]]
