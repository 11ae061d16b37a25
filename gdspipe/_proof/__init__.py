"""Evidence of how bytes reached the GPU, and the settings that keep that evidence available."""

from gdspipe._proof.counters import Evidence, bytes_by_path, describe, fallback_cause, io_path
from gdspipe._proof.monitor import Monitor
from gdspipe._proof.settings import environment

__all__ = ["Evidence", "Monitor", "bytes_by_path", "describe", "environment", "fallback_cause", "io_path"]
