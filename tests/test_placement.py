import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdspipe._placement import Placer, Reader, Route

AFFINITIES = ["balanced", "strict", "off"]


def route(host="a", drive="nvme0", **distances):
    return Route(host, drive, tuple(distances.items()))


def readers(host="a", gpus=("g0", "g1"), lanes=2):
    return [Reader(f"{host}-{index}", host, gpu, lanes) for index, gpu in enumerate(gpus)]


def placer_of(affinity, workers, shards=0, routes=()):
    placer = Placer(affinity)
    placer.set_readers(workers)
    for shard in range(shards):
        placer.add(shard, 100, routes)
    return placer


def drain(placer, seconds=lambda assignment: 1.0):
    """Run everything in simulated time; return the assignments in the order made."""
    made, running, now = [], [], 0.0
    while True:
        for assignment in placer.assign():
            made.append(assignment)
            running.append((now + seconds(assignment), assignment))
        if not running:
            return made
        now = min(end for end, _ in running)
        for end, assignment in running:
            if end == now:
                placer.release(assignment, seconds(assignment))
        running = [entry for entry in running if entry[0] > now]


def by_gpu(assignments):
    return Counter(assignment.reader.gpu for assignment in assignments)


def test_strict_uses_only_the_nearest():
    assert by_gpu(drain(placer_of("strict", readers(), 20, (route(g0=3, g1=1),)))) == {"g1": 20}


def test_strict_falls_to_the_nearest_live_reader():
    placer = placer_of("strict", readers(gpus=("g0", "g1", "g2")), 6, (route(g0=1, g1=2, g2=3),))
    held = placer.assign()
    placer.set_readers(readers(gpus=("g0", "g1", "g2"))[1:])
    for assignment in held:
        placer.release(assignment)
        placer.add(assignment.shard, 100, (assignment.route,), first=True)
    made = drain(placer)
    assert by_gpu(made) == {"g1": 6}
    assert {assignment.shard for assignment in made[:2]} == {0, 1}
    assert all(assignment.nearest and assignment.distance == 2 for assignment in made)


@pytest.mark.parametrize(("affinity", "hosts"), [("strict", {"b"}), ("balanced", {"a", "b"})])
def test_nearness_is_compared_across_replicas(affinity, hosts):
    routes = (route("a", g0=3, g1=3), route("b", g0=1, g1=1))
    made = drain(placer_of(affinity, readers("a") + readers("b"), 40, routes))
    assert {assignment.reader.host for assignment in made} == hosts
    assert all(assignment.nearest == (assignment.reader.host == "b") for assignment in made)


def test_balanced_helps_with_a_long_queue_nearest_helper_first():
    workers = readers(gpus=("g0", "g1", "g2"))
    made = placer_of("balanced", workers, 50, (route(g0=3, g1=2, g2=1),)).assign()
    assert [assignment.reader.gpu for assignment in made] == ["g2", "g2", "g1", "g1", "g0", "g0"]
    assert [assignment.nearest for assignment in made] == [True, True, False, False, False, False]


def test_balanced_leaves_what_the_nearest_would_finish_as_soon():
    workers = readers(lanes=4)
    placer = placer_of("balanced", workers, 5, (route(g0=3, g1=1),))
    assert placer.take(workers[0]) is None
    assert by_gpu(drain(placer)) == {"g1": 5}


def test_balanced_relieves_a_slow_reader():
    placer = placer_of("balanced", readers())
    for shard in range(120):
        placer.add(shard, 100, (route(drive="x", g0=1, g1=3) if shard % 2 else route(drive="y", g0=3, g1=1),))
    made = drain(placer, lambda assignment: 5.0 if assignment.reader.gpu == "g0" else 1.0)
    assert by_gpu(made)["g0"] <= 22  # A sixth of the work is its share.


def test_a_slow_helper_keeps_off_the_end_of_the_job():
    placer = placer_of("balanced", readers(lanes=1), 18, (route(g0=3, g1=1),))
    made = drain(placer, lambda assignment: 10.0 if assignment.reader.gpu == "g0" else 1.0)
    assert by_gpu(made) == {"g0": 1, "g1": 17}


def test_a_straggler_leaves_the_last_shards_to_its_teammate():
    placer = placer_of("balanced", readers(lanes=1), 16, (route(g0=1, g1=1),))
    made = drain(placer, lambda assignment: 10.0 if assignment.reader.gpu == "g0" else 1.0)
    assert by_gpu(made) == {"g0": 1, "g1": 15}


def test_the_overhead_of_a_tiny_shard_does_not_stop_a_reader_from_helping():
    placer = placer_of("balanced", readers(lanes=1))
    placer.add(0, 1, (route(drive="x", g0=1, g1=3),))
    for shard in range(1, 41):
        placer.add(shard, 10**8, (route(drive="y", g0=3, g1=1),))
    assert by_gpu(drain(placer))["g0"] >= 18


def test_off_ignores_distance_but_reports_it():
    made = drain(placer_of("off", readers(), 20, (route(g0=3, g1=1),)))
    assert Counter((one.distance, one.nearest) for one in made) == {(3, False): 10, (1, True): 10}


@pytest.mark.parametrize("affinity", AFFINITIES)
@pytest.mark.parametrize(("gpus", "distances"), [((None,) * 4, {"g0": 1}), (("g0", "g1", "g2", "g3"), {})])
def test_unknown_distance_spreads_one_to_a_worker(affinity, gpus, distances):
    made = placer_of(affinity, readers(gpus=gpus, lanes=4), 4, (route(**distances),)).assign()
    assert len({assignment.reader for assignment in made}) == 4
    assert all(assignment.distance is None and assignment.nearest for assignment in made)


def test_few_shards_of_a_shared_filesystem_spread_over_hosts():
    workers = [reader for host in "abc" for reader in readers(host)]
    made = placer_of("balanced", workers, 3, tuple(route(host) for host in "abc")).assign()
    assert {assignment.route.host for assignment in made} == set("abc")


def test_reads_spread_over_drives():
    placer = placer_of("balanced", readers(gpus=("g0",), lanes=4))
    for shard in range(40):
        placer.add(shard, 100, (route(drive=f"nvme{shard // 10}", g0=1),))
    assert [assignment.shard for assignment in placer.assign()] == [0, 10, 20, 30]


def test_a_drive_keeps_its_order_across_different_replicas():
    placer = placer_of("balanced", readers(gpus=("g0",), lanes=1))
    for shard in range(12):
        placer.add(shard, 100, (route(), route(f"absent{shard % 3}")))
    placer.add(99, 100, (route(), route("absent2")), first=True)
    assert [assignment.shard for assignment in drain(placer)] == [99, *range(12)]


def test_shards_are_stranded_until_their_host_comes():
    placer = placer_of("balanced", readers("a"), 3, (route("b"),))
    assert (placer.assign(), placer.stranded(), len(placer)) == ([], [0, 1, 2], 3)
    placer.set_readers(readers("a") + readers("b"))
    assert (placer.stranded(), len(placer.assign()), len(placer)) == ([], 3, 0)


def test_releasing_twice_frees_one_lane():
    placer = placer_of("off", readers(gpus=(None,)), 9, (route(),))
    done = placer.assign()[0]
    placer.release(done, 0.0)
    placer.release(done)
    assert len(placer.assign()) == 1


@settings(max_examples=60)
@given(st.sampled_from(AFFINITIES), st.integers(0, 2**32))
def test_any_history_keeps_the_rules(affinity, seed):
    rng = random.Random(seed)
    gpus = ["g0", "g1", "g2"]
    everyone = [reader for host in "abc" for reader in readers(host, [*gpus, None], rng.randint(1, 3))]
    known = [
        route(host, drive, **{gpu: rng.randint(1, 3) for gpu in gpus if drive != "unknown"})
        for host in "abc"
        for drive in ("x", "y", "unknown")
    ]
    routes = {shard: tuple(rng.sample(known, rng.randint(1, 3))) for shard in range(60)}
    placer, live, unadded, waiting, running, done = Placer(affinity), [], list(routes), set(), [], []

    def distances(shard):
        pairs = [(way, reader) for way in routes[shard] for reader in live if reader.host == way.host]
        return [dict(way.distances).get(reader.gpu) for way, reader in pairs]

    def add(shard, first):
        placer.add(shard, rng.choice([0, 1, 100, 10**9]), routes[shard], first=first)
        waiting.add(shard)

    for _ in range(150):
        action = rng.random()
        if action < 0.1:
            live = rng.sample(everyone, rng.randint(0, 8))
            placer.set_readers(live)
        elif action < 0.6 and unadded:
            add(unadded.pop(), False)
        elif running:
            ended = running.pop(rng.randrange(len(running)))
            if ended.reader in live:
                placer.release(ended, rng.random())
                done.append(ended.shard)
            else:
                placer.release(ended)
                add(ended.shard, True)
        for made in placer.assign():
            waiting.remove(made.shard)
            running.append(made)
            assert made.reader in live and made.route in routes[made.shard] and made.route.host == made.reader.host
            assert made.distance == dict(made.route.distances).get(made.reader.gpu)
            nearer = [far for far in distances(made.shard) if far and made.distance and far < made.distance]
            assert made.nearest == (not nearer)
            assert made.nearest or affinity != "strict"
        busy = Counter(made.reader for made in running)
        assert all(count <= reader.lanes for reader, count in busy.items())
        assert len(placer) == len(waiting)
        assert placer.stranded() == sorted(shard for shard in waiting if not distances(shard))
        assert running or len(placer.stranded()) == len(waiting)
        # Nothing waits while a reader with first claim on it has a free lane, unless `balanced` finds it too slow.
        for shard in waiting if affinity != "balanced" else ():
            least = min(filter(None, distances(shard)), default=None)
            for way in routes[shard]:
                for reader in (reader for reader in live if reader.host == way.host):
                    if affinity == "off" or dict(way.distances).get(reader.gpu) in (None, least):
                        assert busy[reader] == reader.lanes

    placer.set_readers(everyone)
    for made in running:
        placer.release(made, 1.0)
    assert sorted(done + unadded + [made.shard for made in running + drain(placer)]) == list(routes)
