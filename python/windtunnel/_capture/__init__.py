"""Programs of JAX, TensorFlow and PyTorch as text that Windtunnel reads. Each framework is imported on first use."""

from dataclasses import dataclass

from .._errors import CaptureError

__all__ = ["CaptureError", "Captured"]


@dataclass(frozen=True)
class Captured:
    """A program as HLO, StableHLO or a Windtunnel graph."""

    name: str
    text: str
    # The code and the message of each thing that had to be guessed.
    warnings: tuple[tuple[str, str], ...] = ()
    # For a text that does not say how many devices run it.
    devices: int | None = None
    # Codes of the reader's own warnings that the capture has dealt with.
    settled: tuple[str, ...] = ()
