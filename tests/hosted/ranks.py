"""One rank of a training job. For each loader that it is told to make, it prints two epochs or the error."""

import itertools
import json
import sys
import warnings

import torch

from gdspipe import GdspipeError
from gdspipe.torch import Loader


def epoch(loader):
    batches = []
    for batch in loader:
        torch.distributed.barrier()  # A rank with another number of batches would hang here, as in real training.
        batches.append(batch["n"].tolist())
    return batches


def train(job):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        loader = Loader(**{"columns": {"n": "n"}, "device": "cpu"} | job)
    epochs = [epoch(loader), epoch(loader)]
    report = loader.report()
    loader.set_epoch(1)
    list(itertools.islice(loader, 2))
    states = [loader.state_dict()]
    torch.distributed.broadcast_object_list(states)
    loader.load_state_dict(states[0])
    found = {"epochs": epochs, "resumed": epoch(loader), "length": len(loader), "report": report}
    try:
        loader.load_state_dict(states[0] | {"world_size": 9})
    except GdspipeError as error:
        found["resized"] = str(error)
    return found | {"warnings": [str(each.message) for each in warned]}


def main(meeting, rank, world_size, jobs):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=int(world_size))
    results = []
    for job in json.loads(jobs):
        try:
            results.append(train(job))
        except GdspipeError as error:
            results.append({"error": str(error)})
    print(json.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
