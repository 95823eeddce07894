"""JAX programs as HLO, compiled for devices that need not exist. docs/jax.md is the manual."""

from .functions import capture
from .scripts import intercept
from .targets import mesh

__all__ = ["capture", "intercept", "mesh"]
