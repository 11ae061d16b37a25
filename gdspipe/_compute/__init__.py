"""The primitives that expressions and operators are written over. Importing this loads no GPU library."""

from gdspipe._compute.protocol import Array, Column, Compute, KeyCounter, on_host
from gdspipe._compute.types import gpu_holds, holds_map, is_native

__all__ = ["Array", "Column", "Compute", "KeyCounter", "gpu_holds", "holds_map", "is_native", "on_host"]
