"""Running the steps of a `preprocess` job, and recording what each did."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from coweave_analysis.datasets import Dataset, Matrix, SampleTable
from coweave_analysis.errors import listing
from coweave_analysis.preprocess.merging import Merge
from coweave_analysis.preprocess.quality import Quality, assess, quality_tables
from coweave_analysis.preprocess.spec import PreprocessSpec, blamed_on
from coweave_analysis.preprocess.step import Plan, Step, Work
from coweave_analysis.progress import Run
from coweave_analysis.results import Result, Table
from coweave_analysis.specs import Inputs, take
from coweave_analysis.transforms import current_scale

_STEP = {
    "step": "The step's place in the spec, from 0; missing for an implied merge",
    "name": "The kind of step",
}
_STEP_COLUMNS = {
    **_STEP,
    "n_features": "Features after it",
    "n_samples": "Samples after it",
    "missing": "The share of missing values after it",
    "scale": "The scale after it",
    "note": "What it did",
}


@dataclass(frozen=True, eq=False)
class _Part:
    """One matrix on its way through the steps."""

    matrix: Matrix
    plan: Plan
    sources: list[str]
    steps: list[Step] = field(default_factory=list)


class _Record:
    """The tables that the steps leave, each row under its step."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[Table]] = defaultdict(list)
        self.step: tuple[int | None, str] = (None, "")

    def add(self, name: str, table: Table) -> None:
        number, kind = self.step
        frame = table.frame.assign(step=pd.array([number] * len(table.frame), "Int64"), name=kind)
        self._pieces[name].append(Table(frame, table.description, {**table.columns, **_STEP}))

    def add_removed(self, what: str, before: pd.Index, after: pd.Index) -> None:
        if len(after) < len(before):
            gone = pd.DataFrame({what: before[after.get_indexer(before) < 0]})
            self.add(
                f"removed_{what}s", Table(gone, f"The {what}s that steps dropped", {what: f"The {what}'s id"})
            )

    def add_outcome(self, matrix: Matrix, note: str) -> None:
        missing = np.count_nonzero(np.isnan(matrix.values)) / matrix.values.size
        row = (*self.step, len(matrix.features), len(matrix.samples), missing, matrix.scale, note)
        self.add(
            "steps",
            Table(pd.DataFrame([row], columns=list(_STEP_COLUMNS)), "What each step left", _STEP_COLUMNS),
        )

    def tables(self) -> dict[str, Table]:
        return {
            name: replace(pieces[0], frame=pd.concat([piece.frame for piece in pieces], ignore_index=True))
            for name, pieces in self._pieces.items()
        }


def preprocess(spec: PreprocessSpec, inputs: Inputs, run: Run) -> Result:
    steps, record = spec.numbered_steps(), _Record()
    with run.stage("load", 0.05):
        parts = [_load(spec, inputs, matrix, samples, run) for matrix, samples in spec.sources()]
    summary: dict[str, Any] = {"inputs": [_shape(part.matrix) for part in parts]}
    before: Quality | None = None
    for position, (path, step) in enumerate(steps):
        # Several matrices can first be seen together once they are merged.
        if before is None and len(parts) == 1:
            before = _assess(parts[0], run, 0.15)
        record.step = (None if path == "matrices" else int(path.removeprefix("steps.")), step.step)
        with run.stage(step.step, 1 / (len(steps) - position + 1)), blamed_on(path, step):
            if isinstance(step, Merge):
                parts = [_merge(step, parts, record, run)]
            else:
                seeds = np.random.default_rng([spec.seed, position]).spawn(len(parts))
                parts = [_apply(step, part, record, run, rng) for part, rng in zip(parts, seeds, strict=True)]
    (part,) = parts
    after = _assess(part, run, 0.9)
    tables = record.tables() | quality_tables(before or after, after, run)
    datasets: dict[str, Dataset] = {"matrix": _finished(part.matrix)}
    if not part.plan.samples.frame.columns.empty:
        datasets["samples"] = part.plan.samples
    summary |= {**_shape(part.matrix), "steps": [step.step for _, step in steps]}
    return Result(summary, tables, datasets)


def _shape(matrix: Matrix) -> dict[str, Any]:
    return {"n_features": len(matrix.features), "n_samples": len(matrix.samples), "scale": matrix.scale}


def _assess(part: _Part, run: Run, share: float) -> Quality:
    with run.stage("quality_control", share):
        return assess(part.matrix, part.plan.samples)


def _load(spec: PreprocessSpec, inputs: Inputs, matrix_id: str, samples_id: str | None, run: Run) -> _Part:
    joined = spec.join(inputs, matrix_id, samples_id)
    matrix = joined.apply(take(inputs, matrix_id, Matrix), run)
    matrix = replace(matrix, scale=spec.scale or current_scale(matrix), scale_source="declared")
    if matrix.scale == "intensities" and (zeros := matrix.values == 0).any():
        matrix = replace(matrix, values=np.where(zeros, np.nan, matrix.values))
    table = joined.table
    plan = Plan(
        inputs, spec.phenotype, table, table.frame.iloc[:0], matrix.scale, matrix.features, matrix.annotation
    )
    return _Part(matrix, plan, [matrix_id] if samples_id is None else [matrix_id, samples_id])


def _apply(step: Step, part: _Part, record: _Record, run: Run, rng: np.random.Generator) -> _Part:
    scale = step.check(part.plan).scale
    work = Work(part.plan, run, rng, part.plan.samples, part.steps)
    matrix, table = step.apply(part.matrix, work), work.samples
    for name, made in work.tables.items():
        record.add(name, made)
    record.add_removed("sample", part.matrix.samples, matrix.samples)
    if not step.renames_features:
        record.add_removed("feature", part.matrix.features, matrix.features)
    entry = {
        **step.column_record(part.plan.samples),
        "parameters": step.model_dump(mode="json", exclude={"step"}) | work.chosen,
        "sources": [*part.sources, *(reference.target for reference in step.references())],
        "scale_before": part.matrix.scale,
        "adjusts_values": step.adjusts_values,
    }
    table = table.take_samples(table.frame.index.get_indexer(matrix.samples))
    plan = replace(part.plan.with_samples(table), scale=scale)
    return _advanced(
        replace(part, matrix=matrix, plan=plan, steps=[*part.steps, step]), entry, work.note, record
    )


def _merge(step: Merge, parts: list[_Part], record: _Record, run: Run) -> _Part:
    plan = step.check([part.plan for part in parts])
    matrix = step.apply([part.matrix for part in parts], plan)
    for part in parts:
        record.add_removed("feature", part.matrix.features, matrix.features)
    sizes = [len(part.matrix.features) for part in parts]
    if 2 * len(matrix.features) < min(sizes):
        run.warn(
            "few_shared_features",
            f"Matrices of {listing(sizes)} features share only {len(matrix.features):,}.",
            "Check that they use the same kind of id.",
        )
    sources = list(dict.fromkeys(source for part in parts for source in part.sources))
    entry = {
        "step": step.step,
        "parameters": step.model_dump(mode="json", exclude={"step"}),
        "sources": sources,
        "scale_before": plan.scale,
        "sample_columns": [],
        "writes": [step.column],
        "adjusts_values": False,
    }
    matrix = replace(matrix, **_history([part.matrix for part in parts]))
    tables = [*(part.plan.samples for part in parts), plan.samples]
    plan = replace(plan, samples=replace(plan.samples, **_history(tables)))
    note = f"Merged {len(parts)} matrices on the {len(matrix.features):,} features that all have."
    return _advanced(_Part(matrix, plan, sources, parts[0].steps), entry, note, record)


def _history(datasets: list[Matrix] | list[SampleTable]) -> dict[str, Any]:
    """The notes and lineage of them all, without what they have in common said twice."""
    entries = [entry for dataset in datasets for entry in dataset.lineage]
    return {
        "notes": tuple(dict.fromkeys(note for dataset in datasets for note in dataset.notes)),
        "lineage": tuple(entry for position, entry in enumerate(entries) if entry not in entries[:position]),
    }


def _advanced(part: _Part, entry: dict[str, Any], note: str, record: _Record) -> _Part:
    """The part with a step written into both its data sets, and its plan brought up to date."""
    matrix, table = part.matrix, part.plan.samples
    assert part.plan.scale is not None, "a running job knows its scale"
    matrix = replace(
        matrix, scale=part.plan.scale, notes=(*matrix.notes, note), lineage=(*matrix.lineage, entry)
    )
    table = replace(table, notes=(*table.notes, note), lineage=(*table.lineage, entry))
    record.add_outcome(matrix, note)
    plan = replace(part.plan, samples=table, features=matrix.features, annotation=matrix.annotation)
    return replace(part, matrix=matrix, plan=plan)


def _finished(matrix: Matrix) -> Matrix:
    """A known scale is put on record: after the steps, the values alone might suggest another."""
    return replace(matrix, scale_source="values" if matrix.scale == "unknown" else "declared")
