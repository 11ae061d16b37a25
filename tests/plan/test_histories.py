"""Random histories of file changes, moves and interrupted runs, against a model of what the output may hold."""

import itertools
import random

import pytest

from gdspipe import GdspipeError, UsageError


class Model:
    def __init__(self):
        self.present = {}  # the rows of each file
        self.broken = set()
        self.settled = {}  # as of the last success
        self.publishing = False
        self.offered = {}  # versions that unfinished runs have seen since

    def attempted(self):
        for name in self.present.keys() - self.broken:
            self.offered.setdefault(name, []).append(self.present[name])

    def succeeded(self, numbers):
        """A deleted file keeps one whole version: the settled one, or one that an unfinished run had read."""
        runs = [(file, list(rows)) for file, rows in itertools.groupby(numbers, lambda n: n // 1_000_000)]
        found = dict(runs)
        assert len(found) == len(runs), "each file's rows lie together"
        for name in {*found, *self.present, *self.settled}:
            gone = [self.settled.get(name, []), *self.offered.get(name, [])]
            assert found.get(name, []) in ([self.present[name]] if name in self.present else gone), name
        kept = [name for name in found if name in self.settled]
        assert kept == [name for name in self.settled if name in found] == list(found)[: len(kept)], "runs append"
        self.settled, self.offered, self.publishing = found, {}, False


@pytest.mark.parametrize("seed", range(8))
def test_any_history_gives_every_row_once(data, seed):
    rng, model, versions, options = random.Random(seed), Model(), itertools.count(1), {}

    def file_name(name):
        return f"{name}.{'parquet' if name % 4 == 3 else 'csv'}"

    def write(name, *, broken=False):
        start = 1_000_000 * name + 1000 * next(versions)
        rows = model.present[name] = list(range(start, start + rng.choice([1, 2, 3, 25, 60])))
        model.broken = model.broken | {name} if broken else model.broken - {name}
        if name % 4 == 3:
            data.put(file_name(name), b"PAR1\0\0 cut short" if broken else rows)
        else:  # Quoted line ends make a file be cut in another way.
            last = f'{rows[-1]},"a\n\n\nb"\n' if rng.random() < 0.3 else f"{rows[-1]},s\n"
            data.put(file_name(name), rows[:-1], tail=last + ("1,2,3\n" if broken else ""))

    def delete(name):
        data.remove(file_name(name))
        del model.present[name]
        model.broken.discard(name)

    def run(records):
        model.attempted()
        size = rng.choice([200, 2000])
        try:
            finished = data.cut_short(records, tidy=rng.random() < 0.5, shard_size=size, **options)
        except UsageError as error:  # the model knows that a file in a deleted one's place is that file
            assert "--new-source" in str(error) and not options
            options["new_source"] = "more" if "Every file" in str(error) else "moved"
            try:
                return run(records)
            finally:
                options.clear()
        except GdspipeError as error:
            assert any(file_name(name) in str(error) for name in model.broken), error
            finished = False
        if not finished and (data.out / "_SUCCESS").exists():
            assert data.numbers() == [n for rows in model.settled.values() for n in rows], "the last output stays whole"
        elif not finished and model.settled:
            assert data.last_record() == "finish" or model.publishing, "only the renames go without _SUCCESS"
            model.publishing = True
        if finished:
            assert not model.broken
            model.succeeded(data.numbers())
        return finished

    for name in range(1, 6):
        write(name)
    for step in range(10):
        for _ in range(rng.randrange(4)):
            if rng.random() < 0.3 and len(model.present) > 1:
                delete(rng.choice(sorted(model.broken or model.present)))
            else:
                write(rng.choice([*model.broken, *model.broken, *range(1, 8)]), broken=rng.random() < 0.12)
        if run(rng.choice([1, 2, 3, 4, 6, 9, 1000, 1000])) and rng.random() < 0.3:
            data.source = data.source.rename(data.source.with_name(f"in{step}"))
            options["new_source"] = "moved"
            if len(model.present) > 1:
                write(min(model.present), broken=rng.random() < 0.5)
            run(1)
            run(rng.choice([2, 3, 1000]))
            options.clear()
    for name in sorted(model.broken):
        write(name)
    assert run(1000)
    assert data.run().bytes_read == 0
