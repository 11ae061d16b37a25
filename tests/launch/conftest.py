"""Keys for the launch files."""

import shutil
import subprocess

import pytest

from tests.runtime.hosts import ROOT


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("keys") / "with space"
    subprocess.run([ROOT / "cluster" / "make-certs.sh", folder], check=True, capture_output=True)
    return folder
