import os
import shutil
from contextlib import closing

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from coweave_cli.main import app
from coweave_store import garbage, keys
from coweave_store.models import Dataset, Job, JobEvent, Project, Task
from tests.deployments import DEPLOYMENTS, open_store
from tests.serving import PATIENCE, held_in_child, new_settings


def run(variables, *arguments, status=0):
    mask = os.umask(0o022)
    done = CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False)
    os.umask(mask)
    assert done.exit_code == status, done.output
    return done.output


def contents(store, job_id):
    """All about a job, every data set and project, and the bytes of what they name."""
    with store.database.read() as session:
        queries = [
            select(Job.__table__).filter_by(id=job_id),
            select(JobEvent.__table__).filter_by(job_id=job_id),
            select(Dataset.__table__),
            select(Project.__table__),
        ]
        rows = [sorted(session.execute(query), key=lambda row: row.id) for query in queries]
        names = [
            key for location in garbage.locations_in_use(session) for key in store.objects.sizes(location)
        ]
    return rows, {key: hash(store.objects.read(key)) for key in names}


@pytest.fixture(scope="module")
def saved(service, client, finished_job, slow_study, tmp_path_factory):
    """A backup made while a job ran, that job, and what the service held."""
    folder = tmp_path_factory.mktemp("backup")
    with held_in_child(service, lambda: client.submit(slow_study.spec())) as (job, _):
        run(service.environment, "backup", folder, "--data-dir", service.data_dir)
        held = contents(service.store, finished_job.id)
    assert job.wait(timeout=PATIENCE).attempts == 1
    return folder, job, held


@pytest.mark.parametrize("target", DEPLOYMENTS)
def test_a_live_backup_restores_into_either_deployment(
    request, service, finished_job, saved, target, tmp_path
):
    (folder, running, held), variables = saved, new_settings(request, target)
    run(variables, "restore", folder, "--data-dir", tmp_path)
    with closing(open_store(variables, tmp_path)) as store:
        assert contents(store, finished_job.id) == held and held[1]
        with store.database.write() as session:
            assert keys.is_valid(session, (service.data_dir / "api-key").read_text().strip())
            job, task = session.get(Job, running.id), session.get(Task, running.id)
            assert (job.status, task.token, task.attempts) == ("queued", None, 0)
            job.move("cancelled")  # its event needs a number that no restored one has
    assert "is in use" in run(variables, "restore", folder, "--data-dir", tmp_path, status=1)


def test_a_damaged_or_unfinished_backup_is_refused_before_anything_is_written(saved, tmp_path):
    folder, target = shutil.copytree(saved[0], tmp_path / "backup"), tmp_path / "data"
    victim = next(folder.glob("objects/**/*.parquet"))
    victim.write_bytes(victim.read_bytes()[:-1])
    assert victim.name in run({}, "restore", folder, "--data-dir", target, status=1)
    (folder / "backup.json").unlink()
    assert "not a finished backup" in run({}, "restore", folder, "--data-dir", target, status=1)
    assert not target.exists()


def test_a_backup_overwrites_nothing_and_is_not_served_in_place(service, saved, tmp_path):
    folder = saved[0]
    assert "not empty" in run(service.environment, "backup", folder, "--data-dir", service.data_dir, status=2)
    assert "no database" in run({}, "backup", tmp_path / "new", "--data-dir", tmp_path, status=2)
    assert "is a backup" in run({"COWEAVE_DATA_DIR": str(folder)}, "migrate", status=1)


def test_files_that_the_store_has_lost_are_reported_and_the_rest_saved(saved, finished_job, tmp_path):
    run({}, "restore", saved[0], "--data-dir", tmp_path / "data")
    with closing(open_store({}, tmp_path / "data")) as store, store.database.read() as session:
        location = session.get(Job, finished_job.id).location
        store.objects.delete(f"{location}/modules")
    assert location in run({}, "backup", tmp_path / "new", "--data-dir", tmp_path / "data", status=1)
    run({}, "restore", tmp_path / "new", "--data-dir", tmp_path / "again")
