"""Halves a photograph, has nnpass upscale it again, and compares the result with bicubic upscaling."""

import argparse
import math
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

HERE = Path(__file__).parent
DETAIL = (120, 310, 248, 438)  # The badge on the suit.
ZOOM = 2


def psnr(picture: Image.Image, truth: Image.Image) -> float:
    """In dB, over red, green and blue."""
    difference = np.asarray(picture, np.float64) - np.asarray(truth, np.float64)
    return 10 * math.log10(255**2 / np.mean(difference**2))


def side_by_side(pictures: dict[str, Image.Image]) -> Image.Image:
    side, gap, caption = (DETAIL[2] - DETAIL[0]) * ZOOM, 6, 28
    sheet = Image.new("RGB", (len(pictures) * (side + gap) - gap, side + caption), "white")
    for column, (label, picture) in enumerate(pictures.items()):
        left = column * (side + gap)
        sheet.paste(picture.crop(DETAIL).resize((side, side), Image.Resampling.NEAREST), (left, 0))
        ImageDraw.Draw(sheet).text((left + side / 2, side + 5), label, "black", anchor="ma", font_size=16)
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `nnpass run`.")
    parser.add_argument("--nnpass", required=True, help="the program")
    parser.add_argument("--folder", type=Path, required=True, help="for the pictures")
    arguments, options = parser.parse_known_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    small_path, big_path, sheet_path = (
        arguments.folder / f"{name}.png" for name in ("small", "big", "comparison")
    )

    truth = Image.open(HERE / "photo.png").convert("RGB")
    small = truth.resize((truth.width // 2, truth.height // 2), Image.Resampling.BICUBIC)
    small.save(small_path)
    words = [arguments.nnpass, "run", HERE / "upscale.onnx", "-i", small_path, "-o", big_path, *options]
    print("$", shlex.join(map(str, words)), flush=True)
    if status := subprocess.run(words, check=False).returncode:
        sys.exit(status)

    pictures = {"bicubic": small.resize(truth.size, Image.Resampling.BICUBIC), "nnpass": Image.open(big_path)}
    scores = {name: psnr(picture, truth) for name, picture in pictures.items()}
    labelled = {f"{name}, {scores[name]:.2f} dB": picture for name, picture in pictures.items()}
    side_by_side({**labelled, "original": truth}).save(sheet_path, optimize=True)
    print()
    for name, score in scores.items():
        print(f"{name:8} PSNR {score:.2f} dB")
    print(f"Side by side: {sheet_path}")
    if scores["nnpass"] <= scores["bicubic"]:
        sys.exit("the network did not beat bicubic upscaling")


if __name__ == "__main__":
    main()
