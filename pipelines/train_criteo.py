"""Train a small click model on what criteo.yaml wrote: python pipelines/train_criteo.py DIR"""

import argparse
from pathlib import Path

import torch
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


def run_epoch(model: ClickModel, loader: gdspipe.torch.Loader, optimizer: torch.optim.Optimizer | None = None) -> float:
    """The mean log loss. The model learns if there is an optimizer."""
    total, rows = 0.0, 0
    for batch in loader:
        labels = batch["label"].flatten()
        with torch.set_grad_enabled(optimizer is not None):
            loss = nn.functional.binary_cross_entropy_with_logits(model(batch), labels)
        if optimizer:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        total, rows = total + loss.detach() * len(labels), rows + len(labels)
    return float(total) / rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the --out folder of the ingest")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8192)
    options = parser.parse_args()

    torch.manual_seed(0)
    train = gdspipe.torch.Loader(options.folder / "train", options.batch_size, columns=COLUMNS)
    valid = gdspipe.torch.Loader(options.folder / "valid", options.batch_size, columns=COLUMNS, shuffle=False)
    cardinalities = gdspipe.Pipeline.load(options.folder).cardinalities
    model = ClickModel(list(cardinalities.values())).to(train.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for epoch in range(options.epochs):
        train.set_epoch(epoch)
        print(f"epoch {epoch}: train loss {run_epoch(model, train, optimizer):.4f}", end=", ")
        print(f"valid loss {run_epoch(model, valid):.4f}")


if __name__ == "__main__":
    main()
