"""Completion, and defaults from the environment."""

import json
import os
import shlex
import subprocess

import pytest

from gdspipe import _cli
from tests.support import COMMAND, write_files


def test_bash_completes_commands_options_and_choices(tmp_path):
    write_files(tmp_path, {"gdspipe": f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n'}).joinpath("gdspipe").chmod(0o755)
    script = """
    eval "$(_GDSPIPE_COMPLETE=bash_source gdspipe)"
    compopt() { echo "files $2"; }
    try() { COMP_WORDS=(gdspipe "$@"); COMP_CWORD=$#; COMPREPLY=(); _gdspipe_completion gdspipe; echo ${COMPREPLY[*]}; }
    try p; try profile --su; try ingest --engine g; try head da
    """
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    said = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout
    assert said.strip().splitlines() == ["plan profile", "--suggest", "gpu", "files default"]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("gdspipe._runtime.cluster.silence_dask", lambda: None)

    def run(*args):
        _cli.run(["plan", str(write_files(tmp_path, {"a.csv": "n\n1\n"})), *args, "--json"])
        return json.loads(capsys.readouterr().out).get("error", {}).get("message")

    return run


def test_the_environment_gives_defaults_for_where_to_run_and_the_command_line_wins(run, monkeypatch):
    monkeypatch.setenv("GDSPIPE_FILTER", "not valid (")
    monkeypatch.setenv("GDSPIPE_ENGINE", "steam")
    assert "not 'steam'" in run() and run("--engine", "cpu") is None
    monkeypatch.setenv("GDSPIPE_ENGINE", "cpu")
    monkeypatch.setenv("GDSPIPE_SCHEDULER", "tcp://127.0.0.1:9")
    assert "absent.json: no such scheduler file" in run("--scheduler-file", "absent.json")
