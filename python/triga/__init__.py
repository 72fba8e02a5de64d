"""Trains neural networks on every device you have.

    model = triga.fit("lenet", "fashion-mnist", epochs=2, devices="cpu:0-1")
    print(triga.evaluate(model, "fashion-mnist").accuracy)

The work is done by libtriga, whose notices and warnings go to the logger "triga".
"""

from ._errors import Diverged, Error, FileError, InvalidInput, OutOfMemory, RankFailed, Unsupported
from ._fit import fit
from ._inference import Prediction, Scores, evaluate, predict, quantize
from ._library import trga as _trga
from ._model import Model, Progress
from ._world import World, world

__version__: str = _trga.version().decode()

__all__ = [
    "Diverged",
    "Error",
    "FileError",
    "InvalidInput",
    "Model",
    "OutOfMemory",
    "Prediction",
    "Progress",
    "RankFailed",
    "Scores",
    "Unsupported",
    "World",
    "evaluate",
    "fit",
    "predict",
    "quantize",
    "world",
]
