// dxc_server DXCOMPILER.DLL compiles for tests/wine/dxc, since starting a program under Wine takes longer
// than most shaders do. For each STEM on its standard input it reads STEM.request, whose first line has the
// arguments, writes STEM.out or else STEM.log, and prints a line.
#include <windows.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "devices/common/dxc_library.h"

int main(int count, char** arguments) {
  namespace dxc = nnpass::devices::dxc_library;
  const FARPROC create =
      count == 2 ? GetProcAddress(LoadLibraryA(arguments[1]), "DxcCreateInstance") : nullptr;
  if (create == nullptr) {
    std::cerr << "dxc_server: cannot load DXC\n";
    return 1;
  }
  for (std::string stem; std::getline(std::cin, stem);) {
    std::ifstream request(stem + ".request", std::ios::binary);
    std::string line;
    std::getline(request, line);
    std::vector<std::wstring> words;
    std::istringstream list(line);
    for (std::string word; list >> word;) words.emplace_back(word.begin(), word.end());
    const std::string source(std::istreambuf_iterator<char>(request), {});
    const auto [code, messages] =
        dxc::compile(reinterpret_cast<dxc::CreateInstance>(reinterpret_cast<void*>(create)), source, words);
    // Other clients look for these without waiting, so they must never be seen half written.
    std::ofstream(stem + ".part", std::ios::binary) << (code.empty() ? messages : code);
    MoveFileA((stem + ".part").c_str(), (stem + (code.empty() ? ".log" : ".out")).c_str());
    std::cout << stem << std::endl;
  }
}
