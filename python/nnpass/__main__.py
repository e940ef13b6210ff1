"""The `nnpass` command."""

import os
import subprocess
import sys

from nnpass._files import PROGRAM, nvrtc_libraries


def main() -> None:
    environment = dict(os.environ)
    variable = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    folders = [environment.get(variable, ""), *dict.fromkeys(str(path.parent) for path in nvrtc_libraries())]
    if any(folders):
        environment[variable] = os.pathsep.join(filter(None, folders))
    words = [str(PROGRAM), *sys.argv[1:]]
    if os.name == "nt":
        sys.exit(subprocess.run(words, env=environment, check=False).returncode)
    os.execve(PROGRAM, words, environment)


if __name__ == "__main__":
    main()
