"""The primitives that expressions and operators are written over. Importing this loads no GPU library."""

from gdspipe._compute.protocol import Array, Column, Compute, on_host
from gdspipe._compute.types import gpu_holds

__all__ = ["Array", "Column", "Compute", "gpu_holds", "on_host"]
