"""The GPU engine: KvikIO reads, cuDF and our own text kernels decode, cuDF encodes. Only GPU workers import it."""

from importlib import resources


def text_kernels_source() -> str:
    """The CUDA source of `text`, here so that it can be compiled without a GPU."""
    folder = resources.files(__package__)
    return "\n".join(folder.joinpath(name).read_text() for name in ("values.cuh", "records.cuh", "rows.cu"))
