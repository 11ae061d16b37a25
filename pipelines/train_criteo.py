"""Train a small click model on what criteo.yaml wrote: python pipelines/train_criteo.py DIR

For several GPUs or hosts, start it with `torchrun` in place of `python`.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import gdspipe
import gdspipe.torch

COLUMNS = {"dense": "I*", "sparse": "C*", "label": "label"}


class ClickModel(nn.Module):
    def __init__(self, cardinalities: list[int], dense: int = 13, width: int = 8) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, width) for size in cardinalities)
        for table in self.tables.parameters():
            nn.init.normal_(table, std=0.01)  # The default would drown the dense features in noise.
        self.head = nn.Sequential(nn.Linear(dense + width * len(cardinalities), 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        embedded = [table(batch["sparse"][:, place]) for place, table in enumerate(self.tables)]
        return self.head(torch.cat([batch["dense"], *embedded], dim=1)).flatten()


def run_epoch(model: nn.Module, loader: gdspipe.torch.Loader, optimizer: torch.optim.Optimizer | None = None) -> float:
    """The mean log loss over all ranks. The model learns if there is an optimizer."""
    total, rows = torch.zeros((), dtype=torch.float64, device=loader.device), 0
    for batch in loader:
        labels = batch["label"].flatten()
        with torch.set_grad_enabled(optimizer is not None):
            loss = nn.functional.binary_cross_entropy_with_logits(model(batch), labels)
        if optimizer:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        total, rows = total + loss.detach() * len(labels), rows + len(labels)
    sums = torch.stack([total, total.new_tensor(rows)])
    if dist.is_initialized():
        dist.all_reduce(sums)
    return float(sums[0] / sums[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the --out folder of the ingest")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8192)
    options = parser.parse_args()

    if "RANK" in os.environ:  # torchrun started this process.
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group()
    torch.manual_seed(0)
    train = gdspipe.torch.Loader(options.folder / "train", options.batch_size, columns=COLUMNS)
    valid = gdspipe.torch.Loader(options.folder / "valid", options.batch_size, columns=COLUMNS, shuffle=False)
    cardinalities = gdspipe.Pipeline.load(options.folder).cardinalities
    model = ClickModel(list(cardinalities.values())).to(train.device)
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for epoch in range(options.epochs):
        train.set_epoch(epoch)
        losses = f"train loss {run_epoch(model, train, optimizer):.4f}, valid loss {run_epoch(model, valid):.4f}"
        reads = "rank {rank} read {rows} rows ({io_path}) and waited {wait_seconds:.2f} s".format(**train.report())
        print(f"epoch {epoch}: {losses}; {reads}\n", end="", flush=True)  # One write, so that ranks' lines stay whole.
    if dist.is_initialized():
        dist.barrier()  # Gloo aborts a process that exits while its threads still hold the last tensors.
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
