"""The C++ in the README and the manual compiles and does what it says."""

import os
import re
import subprocess
from pathlib import Path

from command_line import PROGRAM, ROOT


def snippet(page):
    (code,) = re.findall(r"```cpp\n(.*?)```", Path(ROOT, page).read_text(), re.DOTALL)
    return re.sub(r"#include.*", "", code)


def test_the_snippets_run():
    Path("main.cpp").write_text(f"""
        #include <cmath>
        #include <nnpass/nnpass.hpp>

        bool readme() {{
          const std::vector<float> pixels(3 * 540 * 960, 0.5f);
          {snippet("README.md")}
          return std::abs(output.download<float>().at(540 * 1920 + 960) - 0.5f) < 0.01f;
        }}
        bool manual() {{
          {snippet("docs/api.md")}
          return y == std::vector<float>(4, -2);
        }}
        int main() {{ return readme() && manual() ? 0 : 1; }}
    """)
    library = PROGRAM.parents[1] / "lib"
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Werror", f"-I{ROOT}/include"]
    link = [f"-L{library}", f"-Wl,-rpath,{library}", "-lnnpass"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, "main.cpp", *link, "-o", "main"], check=True)
    subprocess.run([Path("main").resolve()], cwd=ROOT, check=True)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "demo/README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
