import hashlib
import json
import subprocess

import pandas as pd
import pytest
from typer.testing import CliRunner

from coweave_analysis import export
from coweave_analysis.datasets import Matrix
from coweave_analysis.export import describe_result
from coweave_analysis.kinds import parse_spec, run_job
from coweave_analysis.readers.reading import read_file
from coweave_cli.launch import COMMAND
from coweave_cli.main import app
from tests.serving import PATIENCE, simulate

FILES = {"matrix": "matrix.csv", "samples": "samples.csv"}
WGCNA = {"kind": "wgcna", "network": {"power": 6}, **FILES}
CAUSAL = WGCNA | {
    "kind": "causal_wgcna",
    "phenotype": "weight",
    "confounders": ["sex"],
    "resamples": 100,
    "seed": 3,
}


@pytest.fixture
def folder(tmp_path):
    for frame, name in zip(simulate(), FILES.values(), strict=True):
        frame.to_csv(tmp_path / name)
    return tmp_path


def run(folder, spec, *options, out="out"):
    (folder / "spec.json").write_text(json.dumps(spec))
    arguments = ["run", str(folder / "spec.json"), "--out", str(folder / out), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def result(folder, spec, *options, out="out"):
    done = run(folder, spec, *options, out=out)
    assert done.exit_code == 0, done.output
    return json.loads((folder / out / "result.json").read_text())


def test_files_frames_the_command_and_the_library_give_the_same_result(folder, client, small_study):
    by_command = result(folder, CAUSAL, "--format", "parquet")
    uploads = {kind: client.upload(folder / name, kind) for kind, name in FILES.items()}
    by_files = client.submit(CAUSAL, **uploads).wait(timeout=PATIENCE)
    by_frames = client.submit(CAUSAL, matrix=small_study.matrix, samples=small_study.samples).wait(
        timeout=PATIENCE
    )
    samples = read_file(folder / "samples.csv", kind="samples").dataset
    by_library = run_job(
        parse_spec(CAUSAL), {"matrix.csv": Matrix.from_frame(small_study.frame), "samples.csv": samples}
    )

    assert len(by_library.tables["mediation"].frame) > 0
    expected = describe_result(by_library)
    for other in (by_command, by_files.fields, by_frames.fields):
        for part in ("summary", "warnings", "tables"):
            assert other[part] == expected[part]
    for name, table in by_library.tables.items():
        for other in (
            pd.read_parquet(folder / "out" / f"{name}.parquet"),
            by_files.table(name),
            by_frames.table(name),
        ):
            pd.testing.assert_frame_equal(other, table.frame, check_exact=True)
    sha256 = hashlib.sha256((folder / "matrix.csv").read_bytes()).hexdigest()
    assert by_command["provenance"]["inputs"]["matrix"]["sha256"] == uploads["matrix"].sha256 == sha256
    assert by_command["provenance"].keys() == by_files.provenance.keys() - {"submitted_by"}
    assert by_command["spec"] == by_files.spec | FILES


def test_modules_come_from_an_earlier_folder_or_a_table(folder):
    result(folder, WGCNA, out="network")
    expected = pd.read_csv(folder / "network" / "modules.csv", dtype=str)[["feature", "module"]]
    expected.replace("'=1+1", "=1+1").to_csv(folder / "mine.csv", index=False)
    for given in ("network", "network/modules.csv", "mine.csv"):
        result(folder, CAUSAL | {"modules": given})
        assert pd.read_csv(folder / "out" / "modules.csv", dtype=str)[["feature", "module"]].equals(expected)


def test_a_new_data_set_keeps_its_scale_for_the_next_run_until_it_is_edited(folder):
    made = result(folder, {"kind": "preprocess", **FILES, "scale": "linear"}, out="prepared")["summary"]
    spec = WGCNA | {"matrix": made["matrix"], "samples": made["samples"]}
    from_linear = result(folder, spec)["summary"]["transform"]
    with (folder / "prepared" / "matrix.csv").open("a") as file:
        file.write("\n")
    assert (
        result(folder, spec)["summary"]["transform"]
        == result(folder, WGCNA)["summary"]["transform"]
        != from_linear
    )


def test_one_file_can_be_both_the_matrix_and_its_sample_table(folder):
    matrix, samples = simulate()
    pd.concat([samples[["weight", "sex"]], matrix.T], axis=1).rename_axis("sample").to_csv(
        folder / "sheet.csv"
    )
    spec = WGCNA | {"matrix": "sheet.csv", "samples": "sheet.csv"}
    written = result(folder, spec, "--read", "matrix.trait_columns=weight,sex")
    assert written["spec"]["traits"] == ["weight", "sex"] and written["tables"]["modules"]["n_rows"] == 120
    assert "holds no sample table" in run(folder, WGCNA | {"samples": "matrix.csv"}).stderr


def test_reading_options_go_to_the_named_file(folder):
    traits = result(folder, WGCNA, "--read", "samples.column_types=age:text")["spec"]["traits"]
    assert "weight" in traits and "age" not in traits


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"matrix": "missing.csv"}, [], "there is no file"),
        ({"matrix": "~no-such-user/matrix.csv"}, [], "there is no file"),
        ({"traits": ["wieght"]}, [], "Did you mean 'weight'?"),
        ({"netwrk": {}}, [], "Did you mean 'network'?"),
        ({}, ["--read", "samples.id_colum=x"], "Did you mean 'id_column'?"),
        ({}, ["--read", "sample.id_column=x"], "Did you mean 'samples'?"),
        ({}, ["--read", "samples.id_column=x"], "samples.csv: "),
        ({}, ["--read", "id_column"], "FIELD.OPTION=VALUE"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(folder, fields, options, message):
    done = run(folder, WGCNA | fields, *options)
    assert done.exit_code == 2 and message in done.stderr
    assert not (folder / "out").exists()


def test_a_second_run_replaces_the_first_but_no_other_file(folder):
    result(folder, CAUSAL)
    (folder / "out" / "notes.txt").write_text("mine")
    written = result(folder, WGCNA)["files"]
    assert {path.name for path in (folder / "out").glob("[!.]*")} == {*written, "result.json", "notes.txt"}

    before = (folder / "matrix.csv").read_bytes()
    done = run(folder, {"kind": "preprocess", **FILES}, out=".")
    assert done.exit_code == 2 and "would replace" in done.stderr
    assert (folder / "matrix.csv").read_bytes() == before


def test_a_result_whose_names_clash_is_kept_in_a_new_folder(folder):
    done = run(folder, {"kind": "preprocess", **FILES}, out=".")
    (kept,) = folder.glob("result-*")
    assert done.exit_code == 2 and f"saved in {kept}" in done.stderr
    made = json.loads((kept / "result.json").read_text())["summary"]["matrix"]
    assert made == str(kept / "matrix.csv") and len(pd.read_csv(made)) == 120


def test_another_programs_result_is_not_taken_for_an_earlier_one(folder):
    (folder / "out").mkdir()
    (folder / "out" / "result.json").write_text('{"files": ["counts.csv"]}')
    (folder / "out" / "counts.csv").write_text("mine")
    done = run(folder, WGCNA)
    assert done.exit_code == 2 and "would replace" in done.stderr
    assert {path.name for path in (folder / "out").iterdir()} == {"result.json", "counts.csv"}


def test_a_table_too_large_for_xlsx_is_written_as_csv(folder, monkeypatch):
    monkeypatch.setattr(export, "_XLSX_ROWS", 200)
    written = result(folder, WGCNA, "--format", "xlsx")
    assert {"modules.xlsx", "edges.csv"} <= set(written["files"])
    assert len(pd.read_csv(folder / "out" / "edges.csv")) == written["tables"]["edges"]["n_rows"]
    assert any(w["code"] == "written_as_csv" and "edges.csv" in w["next_step"] for w in written["warnings"])


def test_the_demo_finds_what_was_planted_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = subprocess.run([*COMMAND, "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert "Found 3 of 3 planted drivers, and 0 false ones." in done.stdout
    assert "100%" in done.stderr
    assert not list(tmp_path.iterdir())
