"""Decoding on the GPU: KvikIO reads the stored bytes, cuDF decodes them, and DLPack hands them to PyTorch."""

import contextlib
import functools
import os
import queue
from collections.abc import Iterable, Iterator, Sequence

import pylibcudf as plc
import rmm
import torch
from rmm.pylibrmm.stream import CudaStreamFlags, Stream

from gdspipe._engines.gpu.device import pci_address
from gdspipe._engines.gpu.parquet import decode_groups
from gdspipe._loader.advice import null_error, null_list_error
from gdspipe._loader.dataset import RowGroup
from gdspipe._loader.decoder import CpuDecoder, Decoded
from gdspipe._loader.fields import Field
from gdspipe._proof import Evidence, Monitor
from gdspipe._proof.settings import settle_reader_threads
from gdspipe._proof.usage import Usage, metadata_allowance


@functools.cache
def gpu_decoder(device: torch.device) -> "GpuDecoder":
    """One for the life of the process: memory is freed on the stream that made it, and cached by stream."""
    return GpuDecoder(device)


class GpuDecoder:
    """Decodes several row groups at once, each on a stream that the training never waits for."""

    lanes = 8

    def __init__(self, device: torch.device) -> None:
        # cuDF reads these at its first file. Left alone, it turns GPUDirect Storage off and reads with four threads.
        os.environ.setdefault("KVIKIO_COMPAT_MODE", "AUTO")
        settle_reader_threads()
        self.device = device
        self._streams: queue.SimpleQueue[Stream] = queue.SimpleQueue()
        with torch.cuda.device(device):
            self.pci: str | None = pci_address()
            self._background = torch.cuda.Stream(device)
            # RMM's default is plain cudaMalloc and cudaFree, which would stall the training at every buffer.
            if type(rmm.mr.get_current_device_resource()) is rmm.mr.CudaMemoryResource:
                rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())
            # A DLPack tensor does not keep its allocator alive.
            self._memory = rmm.mr.get_current_device_resource()
            for _ in range(self.lanes):
                self._streams.put(Stream(flags=CudaStreamFlags.NON_BLOCKING))
            plc.utils._set_up_kvikio()  # The monitor must see the mode in which cuDF will read.
            self._monitor = Monitor(use_cufile=True)

    def decode(self, group: RowGroup, fields: Sequence[Field], usage: Usage) -> list[Decoded]:
        if group.host_only:
            usage.off_fast_path[f"decoded on the host: {group.host_only}"] += group.stored_bytes
        if group.host_only or not group.columns:
            return self._uploaded(CpuDecoder().decode(group, fields, usage))
        path = group.part.path
        usage.metadata_bytes += metadata_allowance(group.part.metadata_bytes, [group.stored_bytes], len(group.columns))
        with self._lane() as stream:
            (table,) = decode_groups([(path, [group.index])], list(group.columns), stream, memory=self._memory)
            columns = dict(zip(table.column_names(include_children=False), table.columns, strict=True))
            for name, column in columns.items():
                items = column.children()[-1] if column.type().id() == plc.TypeId.LIST else column
                if column.null_count() or items.null_count():
                    error = null_list_error if column.null_count() and items is not column else null_error
                    raise error(path, name, items.type().id() == plc.TypeId.BOOL8)
            for name, value in group.constants.items():
                scalar = plc.Scalar.from_py(value.as_py(), plc.DataType.from_arrow(value.type), stream)
                columns[name] = plc.Column.from_scalar(scalar, group.rows, stream, self._memory)
            return [self._field(field, [columns[name] for name in field.columns], stream) for field in fields]

    def evidence(self) -> Evidence:
        return self._monitor.snapshot()

    @contextlib.contextmanager
    def background(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._background):
            try:
                yield
            finally:
                self._background.synchronize()

    def share(self, tensors: Iterable[torch.Tensor]) -> None:
        stream = torch.cuda.current_stream(self.device)
        for tensor in tensors:
            tensor.record_stream(stream)

    def _uploaded(self, decoded: list[Decoded]) -> list[Decoded]:
        device = self.device
        with self.background():
            return [Decoded(values.to(device), None if ends is None else ends.to(device)) for values, ends in decoded]

    @contextlib.contextmanager
    def _lane(self) -> Iterator[Stream]:
        stream = self._streams.get()
        try:
            with torch.cuda.device(self.device):
                yield stream
                stream.synchronize()
        finally:
            self._streams.put(stream)

    def _field(self, field: Field, columns: list[plc.Column], stream: Stream) -> Decoded:
        if field.lists:
            offsets, items = columns[0].children()
            return Decoded(self._tensor([items], field.dtype, stream), self._tensor([offsets], "int64", stream))
        values = self._tensor(columns, field.dtype, stream)
        return Decoded(values.unsqueeze(1) if field.matrix and len(columns) == 1 else values)

    def _tensor(self, columns: list[plc.Column], dtype: str, stream: Stream) -> torch.Tensor:
        """One column as a vector, or several as a column-major matrix."""
        if not columns[0].size():  # Lists that are all empty; DLPack would get a null pointer.
            return torch.empty(0, dtype=getattr(torch, dtype), device=self.device)
        kind = plc.DataType(plc.TypeId.BOOL8 if dtype == "bool" else plc.TypeId[dtype.upper()])
        same = [one if one.type() == kind else plc.unary.cast(one, kind, stream, self._memory) for one in columns]
        tensor = torch.from_dlpack(plc.interop.to_dlpack(plc.Table(same), stream, self._memory))
        return tensor.view(torch.bool) if dtype == "bool" else tensor  # cuDF exports booleans as bytes.
