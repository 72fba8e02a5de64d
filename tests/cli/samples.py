"""Small generated image folders and tables."""

import csv
import random
import struct
import zlib
from pathlib import Path

COLOURS = {"blue": (0, 0, 1), "green": (0, 1, 0), "red": (1, 0, 0)}


def write_png(path, side, pixels):
    """A square RGB image."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + bytes(pixels[3 * side * y : 3 * side * (y + 1)]) for y in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_photos(folder, classes=tuple(COLOURS), count=4, side=8, seed=0):
    """A folder for each class, of noise that is tinted with the colour of its name."""
    generator = random.Random(seed)
    for name in classes:
        tint = COLOURS.get(name, (1, 1, 1)) * side * side
        for number in range(count):
            pixels = [generator.randrange(100) + 150 * channel for channel in tint]
            write_png(f"{folder}/{name}/{number}.png", side, pixels)


def write_table(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def read_table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def price(x, y):
    return 3000 * x - 2000 * y - 50000


def write_points(path, target, count=80):
    """Points x, y with their `price`, or with a `side` that is far from in doubt."""
    generator = random.Random(0)
    rows = []
    for number in range(count):
        x, y = round(generator.uniform(1, 2), 3) * (-1) ** number, round(generator.random(), 3)
        rows.append([x, y, price(x, y) if target == "price" else "left" if x < 0 else "right"])
    write_table(path, ["x", "y", target], rows)
    return rows
