#!/usr/bin/env python3
"""Prints nnpass beside ONNX Runtime on the CPU, in float32: `bench/cpu.py --threads 4`.

The networks have random weights, so it needs no download. It takes the options of run.py.
"""

import sys

from run import main

if __name__ == "__main__":
    sys.argv[1:1] = ["--devices", "cpu"]
    sys.exit(main())
