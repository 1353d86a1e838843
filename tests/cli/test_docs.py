"""The examples in the manual run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.conftest import unavailable
from tests.serving import PATIENCE, simulate


def example(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def shell(script):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], check=True, env=variables, timeout=PATIENCE)


@pytest.fixture(autouse=True)
def users_folder(tmp_path, service, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("COWEAVE_URL", "COWEAVE_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    Path("coweave-data").symlink_to(service.data_dir)
    matrix, samples = simulate()
    matrix.to_csv("expression.csv")
    samples.to_csv("samples.csv")


def test_the_curl_walk_through():
    if not (shutil.which("curl") and shutil.which("jq")):
        unavailable("needs curl and jq")
    shell(example("api.md", "sh"))
    assert list(pd.read_csv("mediation.csv").columns[:2]) == ["module", "feature"]


def test_the_sdk_example():
    exec(example("sdk.md", "python"), {})
    assert Path("mediation.xlsx").exists()


def test_the_run_example():
    Path("spec.json").write_text(example("sdk.md", "json"))
    shell(example("sdk.md", "sh"))
    assert Path("results/mediation.xlsx").exists()
