"""An exception for each way in which a call of the library can fail."""


class Error(Exception):
    """Any failure. Its text is one line that names the cause."""


class InvalidInput(Error, ValueError):
    """A bad argument, or a file with bad contents."""


class Unsupported(Error, NotImplementedError):
    """A valid request that this build or device cannot serve."""


class OutOfMemory(Error, MemoryError):
    """The work does not fit."""


class FileError(Error, OSError):
    """A file or a download could not be read or written."""


class RankFailed(Error):
    """Another rank failed, disagreed or missed the deadline."""


class Diverged(Error, ArithmeticError):
    """The loss or the gradient is no longer finite."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidInput,
    2: Unsupported,
    3: OutOfMemory,
    4: FileError,
    6: RankFailed,
    7: Diverged,
}
