import json
import os
from pathlib import Path

import pytest

from gdspipe._errors import GdspipeError
from gdspipe._proof import environment
from gdspipe._proof.settings import settle_reader_threads


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name in ("KVIKIO_COMPAT_MODE", "CUFILE_FORCE_COMPAT_MODE", "_GDSPIPE_REPLACED"):
        monkeypatch.delenv(name, raising=False)
    path = tmp_path / "cufile.json"
    path.write_text("{}")
    monkeypatch.setenv("CUFILE_ENV_PATH_JSON", str(path))
    return path


@pytest.mark.parametrize(("io", "mode"), [("auto", "AUTO"), ("gds", "OFF"), ("compat", "ON")])
def test_the_mode_is_always_set_and_the_log_is_this_process_alone(config, tmp_path, io, mode):
    variables = environment(io, tmp_path / "logs")
    log = Path(variables["CUFILE_LOGFILE_PATH"])
    assert (variables["KVIKIO_COMPAT_MODE"], log.parent) == (mode, tmp_path / "logs")
    assert str(os.getpid()) in log.name


def test_the_strict_file_keeps_the_users_settings(config, tmp_path):
    config.write_text(
        '{ // "x": 1,\n "logging": {"dir": "a//b\\""}, /* c */ "properties": {"allow_compat_mode": true, "k": 2}}'
    )
    strict = json.loads(Path(environment("gds", tmp_path / "logs")["CUFILE_ENV_PATH_JSON"]).read_text())
    assert strict == {"logging": {"dir": 'a//b"'}, "properties": {"allow_compat_mode": False, "k": 2}}


@pytest.mark.parametrize(
    ("text", "words"), [('{"properties": {"force_compat_mode": true}}', "force_compat_mode"), ("//\n{,}", "line 2")]
)
def test_gds_fails_early_on_settings_that_cannot_give_it(config, tmp_path, text, words):
    config.write_text(text)
    with pytest.raises(GdspipeError, match=words):
        environment("gds", tmp_path)


@pytest.mark.parametrize("users", [None, "OFF"])
def test_auto_keeps_the_users_mode_but_not_an_earlier_runs(config, tmp_path, monkeypatch, users):
    if users:
        monkeypatch.setenv("KVIKIO_COMPAT_MODE", users)
    for io in ("gds", "compat"):
        for name, value in environment(io, tmp_path / io).items():
            monkeypatch.setenv(name, value)
    assert environment("auto", tmp_path)["KVIKIO_COMPAT_MODE"] == (users or "AUTO")


@pytest.mark.parametrize(("cores", "given", "threads"), [(2, None, 4), (16, None, 10), (96, None, 12), (16, "32", 32)])
def test_reader_threads_leave_cores_for_decoding_unless_the_user_chose(monkeypatch, cores, given, threads):
    monkeypatch.setattr(os, "environ", {"KVIKIO_NTHREADS": given} if given else {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    assert (settle_reader_threads(), os.environ["KVIKIO_NTHREADS"]) == (threads, str(threads))


@pytest.mark.parametrize(
    ("cores", "drives", "given", "pools", "threads"),
    [
        (8, 1, None, None, 5),
        (64, 2, None, "ON", 12),
        (64, 4, None, "ON", 6),
        (64, 16, None, "ON", 4),
        (64, 4, "OFF", "OFF", 12),
    ],
)
def test_each_of_several_drives_gets_a_pool_of_its_own(monkeypatch, cores, drives, given, pools, threads):
    variable = "KVIKIO_THREAD_POOL_PER_BLOCK_DEVICE"
    monkeypatch.setattr(os, "environ", {variable: given} if given else {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert (settle_reader_threads(cores, drives), os.environ.get(variable)) == (threads, pools)
