import gc
import itertools
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdspipe._errors import GdspipeError, UsageError
from tests.loader.parts import COLUMNS, flat, ids, one_part, write

torch = pytest.importorskip("torch", reason="needs the torch extra")

from gdspipe.torch import Loader  # noqa: E402


def test_parts_that_cudf_would_misread_are_decoded_on_the_host(tmp_path, device, recwarn):
    folder = write(tmp_path, [20, 20])
    second = folder / "part-001.parquet"
    pq.write_table(pq.read_table(second), second, use_compliant_nested_type=False, compression="brotli")
    batches = list(Loader(folder, 7, COLUMNS, device=device))
    assert sorted(flat(ids(batches))) == list(range(40))
    assert {batch["id"].device.type for batch in batches} == {device}
    warned = [one for one in recwarn if f"{second} is decoded on the host" in str(one.message)]
    assert len(warned) == (device == "cuda")


def test_unshuffled_batches_are_the_rows_in_order(data, device):
    loader = Loader(data, 64, COLUMNS, shuffle=False, device=device, buffer_size="2kB")
    batches = list(loader)
    assert ids(batches) == [list(range(start, min(start + 64, 200))) for start in range(0, 200, 64)]
    assert len(loader) == 4
    tensors = [batches[0]["id"], batches[0]["dense"], batches[0]["sparse"], *batches[0]["tags"]]
    assert [tensor.dtype for tensor in tensors] == [torch.int64, torch.float32, torch.int64, torch.int32, torch.int64]
    assert all(tensor.device == loader.device and tensor.is_contiguous() for tensor in tensors)
    assert loader.device.type == device


@settings(max_examples=30)
@given(
    sizes=st.lists(st.integers(0, 40), min_size=1, max_size=4).filter(any),
    batch_size=st.integers(1, 12),
    world_size=st.integers(1, 4),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    buffer_size=st.sampled_from([1, 2000, 10**6]),
)
@pytest.mark.filterwarnings("ignore:.*yields nothing")
def test_ranks_share_every_row_in_equally_many_batches(
    tmp_path_factory, device, sizes, batch_size, world_size, shuffle, drop_last, buffer_size
):
    folder, total = write(tmp_path_factory.mktemp("parts"), sizes), sum(sizes)
    options = {"shuffle": shuffle, "drop_last": drop_last, "buffer_size": buffer_size, "world_size": world_size}
    if not drop_last and (total < world_size or (batch_size == 1 and total % world_size)):
        with pytest.raises(UsageError, match="empty batch or a repeated row"):
            Loader(folder, batch_size, COLUMNS, rank=0, **options)
        return
    loaders = [Loader(folder, batch_size, COLUMNS, rank=rank, device=device, **options) for rank in range(world_size)]
    ranks = [ids(loader) for loader in loaders]
    assert len({*map(len, ranks), *map(len, loaders)}) == 1
    seen = flat(flat(ranks))
    if drop_last:
        assert all(len(batch) == batch_size for batch in flat(ranks))
        assert len(set(seen)) == len(seen) == total - total % (batch_size * world_size)
    else:
        assert all(1 <= len(batch) <= batch_size for batch in flat(ranks))
        assert sorted(seen) == list(range(total))


def test_a_rank_one_row_short_still_gets_the_last_batch(tmp_path):
    loaders = [Loader(write(tmp_path / str(rank), [17]), 4, COLUMNS, rank=rank, world_size=2) for rank in (0, 1)]
    assert [[len(batch) for batch in ids(loader)] for loader in loaders] == [[4, 4, 1], [4, 3, 1]]


def test_the_shuffle_follows_seed_and_epoch_but_not_the_device(data, device):
    def order(seed, epoch, device=device):
        loader = Loader(data, 32, COLUMNS, seed=seed, device=device, buffer_size="4kB")
        loader.set_epoch(epoch)
        return tuple(flat(ids(loader)))

    assert order(0, 1) == order(0, 1, "cpu")
    assert len({order(0, 0), order(0, 1), order(1, 0)}) == 3


@pytest.mark.parametrize(("buffer_size", "parts"), [(1, 2), ("1MB", 4)])
def test_a_batch_mixes_parts(tmp_path, buffer_size, parts):
    first = ids(Loader(write(tmp_path, [500] * 4, 500), 100, COLUMNS, buffer_size=buffer_size))[0]
    assert len({number // 500 for number in first}) == parts
    assert 35 < np.count_nonzero(np.diff(first) > 0) < 65


def test_drop_last_drops_other_rows_each_epoch(tmp_path):
    loader, seen = Loader(write(tmp_path, [15]), 10, COLUMNS, drop_last=True), set()
    for epoch in range(10):
        loader.set_epoch(epoch)
        seen.update(flat(ids(loader)))
    assert seen == set(range(15))


def test_a_whole_pass_moves_to_the_next_epoch_and_a_partial_one_does_not(data):
    def order(epoch):
        other = Loader(data, 12, COLUMNS)
        other.set_epoch(epoch)
        return ids(other)

    loader = Loader(data, 12, COLUMNS)
    assert order(0) != order(1)
    assert [ids(loader), ids(loader)] == [order(0), order(1)]
    next(iter(loader))
    assert ids(itertools.islice(loader, len(loader))) == order(2)
    assert ids(loader) == order(3)
    loader.set_epoch(3)
    assert ids(loader) == order(3)


@pytest.mark.parametrize("name", ["shuffle", "drop_last"])
def test_a_switch_given_as_text_is_refused(data, name):
    with pytest.raises(UsageError, match=name):
        Loader(data, 12, COLUMNS, **{name: "false"})


def test_leaving_early_ends_the_threads(data, device):
    for _ in Loader(data, 4, COLUMNS, device=device, buffer_size=1):
        threads = [thread for thread in threading.enumerate() if thread.name.startswith(("gdspipe-l", "gdspipe-dec"))]
        break
    gc.collect()
    for thread in threads:
        thread.join(60)
    assert threads
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(
    ("kind", "values", "dtype"),
    [
        (pa.bool_(), [True, False], "bool"),
        (pa.int8(), [-128, 127], "int8"),
        (pa.uint8(), [0, 255], "uint8"),
        (pa.uint16(), [0, 2**16 - 1], "int32"),
        (pa.uint32(), [0, 2**32 - 1], "int64"),
        (pa.uint64(), [0, 2**63 - 1], "int64"),
        (pa.float64(), [0.1, float("inf")], "float64"),
    ],
)
def test_values_survive_as_vector_matrix_and_list(tmp_path, device, kind, values, dtype):
    column = pa.array(values, kind)
    one_part(tmp_path, a=column, b=column, many=pa.array([values, []], pa.large_list(kind)))
    columns = {"a": "a", "narrow": ["a"], "wide": "?", "many": "many"}
    (batch,) = Loader(tmp_path, 2, columns, shuffle=False, device=device)
    assert batch["a"].tolist() == batch["many"][0].tolist() == values
    assert batch["narrow"].tolist() == [[value] for value in values]
    assert batch["wide"].tolist() == [[value, value] for value in values]
    assert {batch["a"].dtype, batch["wide"].dtype, batch["many"][0].dtype} == {getattr(torch, dtype)}
    assert sorted(next(iter(Loader(tmp_path, 2, columns, device=device)))["a"].tolist()) == sorted(values)


def test_odd_names_and_lists_load_by_default(tmp_path, device):
    columns = {
        "x[0]": [1, 2],
        "X[0]": [3, 4],
        "a.b": [5, 6],
        "none": pa.array([[], []], pa.list_(pa.int64())),
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
    }
    (batch,) = Loader(one_part(tmp_path, **columns), 2, shuffle=False, device=device)
    assert [batch[name].tolist() for name in ("x[0]", "X[0]", "a.b")] == [[1, 2], [3, 4], [5, 6]]
    assert [tensor.tolist() for tensor in batch["none"]] == [[], [0, 0, 0]]
    assert batch["pair"].tolist() == [[1, 2], [3, 4]]


def test_fixed_size_lists_are_a_matrix_whose_rows_follow_the_shuffle(tmp_path, device):
    triples = pa.array([[row, -row, 7] for row in range(50)], pa.list_(pa.int32(), 3))
    batches = list(Loader(one_part(tmp_path, id=range(50), triple=triples), 16, device=device))
    assert sorted(row for batch in batches for row in batch["id"].tolist()) == list(range(50))
    for batch in batches:
        assert batch["triple"].tolist() == [[row, -row, 7] for row in batch["id"].tolist()]


def test_mixed_types_widen_without_loss(tmp_path, device):
    one_part(tmp_path, a=pa.array([2**31 - 1], pa.int32()), b=pa.array([0.5], pa.float32()), c=[True])
    (batch,) = Loader(tmp_path, 1, {"all": "*"}, device=device)
    assert batch["all"].tolist() == [[2**31 - 1, 0.5, 1]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, None], "'x' has nulls"),
        ([[1], None], "'x' has nulls"),
        ([[1, None]], "'x' has nulls"),
        (pa.array([2**63], pa.uint64()), r"'x' has a value of 2\*\*63"),
    ],
)
def test_values_that_no_tensor_holds_are_errors(tmp_path, device, values, message):
    loader = Loader(one_part(tmp_path, write_statistics=False, x=values), 2, device=device)
    with pytest.raises(GdspipeError, match=rf"part-0\.parquet: column {message}"):
        list(loader)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"k": "gap"}}, "'gap' has nulls.*\n.*fill_missing"),
        ({"columns": {"k": "text"}}, "'text' is string.*\n.*categorify"),
        ({"columns": {"k": ["label", "real"]}}, r"mixes floats with 64-bit integers \(label\)"),
        ({"columns": {"k": "tag*"}}, "a key of its own"),
        ({"columns": {"k": "lable"}}, "Did you mean 'label'"),
        ({"columns": {"k": []}}, "a name, a glob or a list"),
        ({"columns": ["label"]}, "columns maps each key"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"world_size": 2}, "both rank and world_size"),
        ({"buffer_size": "lots"}, "buffer_size takes a size"),
        ({"device": "cuda:99"}, "PyTorch can see"),
        ({"device": "gpu"}, "device takes"),
    ],
)
def test_mistakes_are_found_before_the_first_batch(tmp_path, options, message):
    one_part(tmp_path, label=[0, 1], real=[0.5, 1.5], gap=[1, None], text=["a", "b"], tags=[[1], []])
    with pytest.raises(GdspipeError, match=message):
        Loader(tmp_path, **{"batch_size": 2, "columns": {"k": "label"}, **options})


def test_a_launched_rank_may_not_read_everything_by_accident(data, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="init_process_group"):
        Loader(data, 8, COLUMNS)
    assert len(Loader(data, 8, COLUMNS, world_size=1)) == 25


@pytest.mark.parametrize("subset", ["", "train"])
def test_an_unfinished_output_is_refused(tmp_path, subset):
    folder = write(tmp_path / subset, [5])
    (tmp_path / "_gdspipe").mkdir()
    for name in ("_part-9.parquet", ".part-9.parquet"):
        (folder / name).write_text("not data")
    with pytest.raises(GdspipeError, match="unfinished"):
        Loader(folder, 8, COLUMNS)
    (tmp_path / "_SUCCESS").touch()
    assert sorted(flat(ids(Loader(folder, 8, COLUMNS)))) == list(range(5))


def test_wrong_folders_and_parts_are_named(tmp_path):
    folder = write(tmp_path / "train", [5])
    with pytest.raises(UsageError, match="No such file"):
        Loader(tmp_path / "absent", 8)
    with pytest.raises(UsageError, match=r"Name one of its folders: .*train"):
        Loader(tmp_path, 8)
    pq.write_table(pa.table({"id": [0.5]}), folder / "part-1.parquet")
    with pytest.raises(GdspipeError, match=r"part-1\.parquet: column 'id' is double, but int64"):
        Loader(folder, 8, {"id": "id"})
    (folder / "part-1.parquet").write_text("torn")
    with pytest.raises(GdspipeError, match=r"part-1\.parquet cannot be read as Parquet"):
        Loader(folder, 8, {"id": "id"})


def test_a_part_replaced_during_training_is_an_error(tmp_path, device):
    loader = Loader(write(tmp_path, [10]), 4, COLUMNS, device=device)
    write(tmp_path, [12])
    with pytest.raises(GdspipeError, match="changed"):
        list(loader)


def test_an_empty_result_warns_and_yields_nothing(tmp_path):
    with pytest.warns(UserWarning, match="no rows"):
        loader = Loader(write(tmp_path, [0]), 4, COLUMNS)
    assert (len(loader), list(loader)) == (0, [])


@pytest.mark.gpu
def test_batches_are_right_on_a_busy_side_stream(tmp_path):
    """The consumer's stream lags far behind, so memory that was reused too early would change the rows."""
    numbers = np.arange(2_000_000)
    pq.write_table(pa.table({"a": numbers, "b": -numbers}), tmp_path / "part-0.parquet", row_group_size=50_000)
    with torch.cuda.stream(torch.cuda.Stream()):
        batches = []
        for batch in Loader(tmp_path, 30_000, {"both": "*"}, device="cuda", buffer_size="2MB"):
            batches.append(batch["both"])
            torch.cuda._sleep(10_000_000)
        both = torch.cat(batches).cpu().numpy()
    np.testing.assert_array_equal(both[np.argsort(both[:, 0])], np.stack([numbers, -numbers], axis=1))


RANK = """
import datetime, json, sys, torch, torch.distributed as dist
from gdspipe.torch import Loader

folder, store, rank = sys.argv[1:]
dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=90), world_size=2, rank=int(rank))
loader, epochs = Loader(folder, 10, {"id": "id"}, device="cpu", buffer_size=300), []
for epoch in range(2):
    loader.set_epoch(epoch)
    seen, total = [], 0
    for batch in loader:
        seen += batch["id"].tolist()
        rows = torch.tensor(len(batch["id"]))
        dist.all_reduce(rows)  # As a gradient would be: this hangs if one rank has a batch more.
        total += int(rows)
    epochs.append({"seen": seen, "total": total, "state": loader.state_dict()})
dist.destroy_process_group()
print(json.dumps(epochs))
"""


def test_two_real_ranks_stay_in_step(tmp_path):
    folder = write(tmp_path / "data", [70, 3, 28])
    command = [sys.executable, "-c", RANK, folder, tmp_path / "store"]
    options = {"env": {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, "cwd": Path(__file__).parents[2]}
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, **options) for rank in "01"]
    try:
        results = [json.loads(rank.communicate(timeout=150)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    for zero, one in zip(*results, strict=True):
        assert sorted(zero["seen"] + one["seen"]) == list(range(101))
        assert zero["total"] == one["total"] == 101
        assert zero["state"] == one["state"]
    assert set(results[0][0]["seen"]) != set(results[0][1]["seen"])
