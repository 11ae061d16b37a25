"""What the loader asks of a device, and the CPU's answer."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gdspipe._formats.parquet.host import open_parquet
from gdspipe._loader.advice import null_error, null_list_error
from gdspipe._loader.dataset import RowGroup
from gdspipe._loader.fields import Field, column_names
from gdspipe._proof import Evidence
from gdspipe._proof.usage import Usage


class Decoded(NamedTuple):
    """A field's rows. With `offsets`, row `i` is the list `values[offsets[i]:offsets[i + 1]]`."""

    values: torch.Tensor
    offsets: torch.Tensor | None = None


class Decoder(Protocol):
    device: torch.device
    pci: str | None  # the address of its GPU
    lanes: int

    def decode(self, group: RowGroup, fields: Sequence[Field], usage: Usage) -> list[Decoded]:
        """One row group, complete on return. Any thread may call this. `usage` learns how the bytes were read."""

    def evidence(self) -> Evidence | None:
        """This process's KvikIO and cuFile counters, if it reads through those."""

    def background(self) -> contextlib.AbstractContextManager[None]:
        """Tensor work inside stays out of the training's way, and is complete on leaving."""

    def share(self, tensors: Iterable[torch.Tensor]) -> None:
        """Keep the memory of tensors made in the background from reuse until the caller's work on them is done."""


class CpuDecoder:
    """Decodes with pyarrow, which has threads of its own for the columns."""

    device = torch.device("cpu")
    pci: str | None = None
    lanes = 4

    def decode(self, group: RowGroup, fields: Sequence[Field], usage: Usage) -> list[Decoded]:
        usage.host_read_bytes += group.stored_bytes
        with open_parquet(group.part.path) as file:
            names = [name for name in column_names(fields) if name not in group.constants]
            table = dict(zip(names, file.read_row_group(group.index, columns=names).select(names).columns, strict=True))
        table |= {name: pa.chunked_array([pa.repeat(value, group.rows)]) for name, value in group.constants.items()}
        decoded = []
        for field in fields:
            columns, offsets = [table[name] for name in field.columns], None
            if field.lists:
                if columns[0].null_count:
                    raise null_list_error(group.part.path, field.columns[0], columns[0].type.value_type == pa.bool_())
                ends = np.cumsum(pc.list_value_length(columns[0]).to_numpy(), dtype=np.int64)
                columns, offsets = [pc.list_flatten(columns[0])], torch.from_numpy(np.concatenate([[0], ends]))
            by_column = np.empty((len(columns), len(columns[0])), field.dtype)
            for name, column, place in zip(field.columns, columns, by_column, strict=True):
                if column.null_count:
                    raise null_error(group.part.path, name, column.type == pa.bool_())
                place[:] = column.to_numpy()
            decoded.append(Decoded(torch.from_numpy(by_column.T if field.matrix else by_column[0]), offsets))
        return decoded

    def evidence(self) -> None:
        """pyarrow keeps no counters: all its reads go through host memory."""

    def background(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def share(self, tensors: Iterable[torch.Tensor]) -> None:
        """Work on the CPU is done when its call returns, so a reference is enough."""
