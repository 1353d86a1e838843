import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.serving"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(os.environ.get("COWEAVE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


SERVICE_FOLDERS = {"cli", "client", "facility", "migrations", "service", "store", "stored", "worker"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run, one process has the services and their servers, and no file is split."""
    for item in items:
        group = "services" if item.path.parent.name in SERVICE_FOLDERS else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time stamp, as gzip's do, and parallel processes must agree on the tests' names."""
    return argname if isinstance(val, bytes) else None


def unavailable(reason):
    """Skip a test for want of something outside the checkout, unless all tests must run."""
    (pytest.fail if os.environ.get("COWEAVE_TEST_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real public data."""
    if not SHARED_DATA.is_dir():
        unavailable("needs the real data sets: set COWEAVE_TEST_DATA to their folder")
    return SHARED_DATA


@functools.cache
def has_r_package(name):
    probe = ["Rscript", "-e", f"quit(status = system.file(package = '{name}') == '')"]
    return shutil.which("Rscript") and subprocess.run(probe).returncode == 0


@pytest.fixture(scope="session")
def r():
    """`r(code, folder, "limma")` runs R code in a folder with those packages, and returns what it printed."""

    def run(code, folder, *packages):
        for name in packages or ["base"]:
            if not has_r_package(name):
                unavailable(f"needs R with the package {name}")
        loading = "".join(f"suppressMessages(library({json.dumps(name)}))\n" for name in packages)
        (folder / "script.R").write_text(loading + code)
        done = subprocess.run(["Rscript", "script.R"], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
