"""Small data sets, and running a spec on them as the service does."""

import json

import numpy as np
import pandas as pd
import pytest

from coweave_analysis.datasets import Annotation, Matrix, MatrixOutline, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import parse_spec, run_job


def ids(prefix, count):
    return pd.Index([f"{prefix}{number}" for number in range(count)])


def matrix_of(values, *, scale=None, features=None, samples=None):
    """From samples by features."""
    values = np.asarray(values, float)
    features = ids("g", values.shape[1]) if features is None else features
    samples = ids("s", len(values)) if samples is None else samples
    return Matrix.from_frame(pd.DataFrame(values.T, index=features, columns=samples), scale=scale)


def table_of(samples=None, **columns):
    frame = pd.DataFrame(columns)
    frame.index = ids("s", len(frame)) if samples is None else pd.Index(samples)
    types = {name: "continuous" if frame[name].dtype.kind in "if" else "categorical" for name in frame}
    dtypes = {name: float if kind == "continuous" else "str" for name, kind in types.items()}
    return SampleTable(frame=frame.astype(dtypes), types=types)


def annotation_of(features, **columns):
    return Annotation(frame=pd.DataFrame(columns).set_axis(pd.Index(features)))


def logs(n_samples=24, n_features=60, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(n_samples, n_features)) * rng.uniform(0.3, 1, n_features)
    return rng.uniform(5, 12, n_features) + noise


def read_counts(n_samples=12, n_features=400, depth=100.0, seed=0):
    rng = np.random.default_rng(seed)
    means = depth * rng.lognormal(-1, 1.6, n_features) * rng.uniform(0.6, 1.5, (n_samples, 1))
    return rng.poisson(means * rng.gamma(8, 1 / 8, means.shape)).astype(float)


def with_gaps(values, share=0.05, seed=1):
    return np.where(np.random.default_rng(seed).random(values.shape) < share, np.nan, values)


def _spec(kind, inputs, fields):
    named = {name: name for name in ("matrix", "samples") if name in inputs}
    return parse_spec({"kind": kind, **named, **fields})


def _outlines(inputs):
    def outline(matrix):
        fields = {name: value for name, value in vars(matrix).items() if name != "values"}
        return MatrixOutline(**fields | {"annotation": matrix.annotation.iloc[:0]})

    return {name: outline(data) if isinstance(data, Matrix) else data for name, data in inputs.items()}


def run(kind, inputs, **fields):
    """Resolve on outlines, pass through JSON, run, and check what holds for every result."""
    outlines = _outlines(inputs)
    spec = _spec(kind, inputs, fields).resolve(outlines)
    spec = parse_spec(json.loads(spec.model_dump_json()))
    assert spec.resolve(outlines) == spec
    assert spec.memory_bytes(outlines) > 0
    assert {reference.target for reference in spec.references()} == inputs.keys()
    before = {name: data.values.copy() for name, data in inputs.items() if isinstance(data, Matrix)}
    result = run_job(spec, inputs)
    for name, values in before.items():
        np.testing.assert_array_equal(inputs[name].values, values)
    json.dumps([result.summary, [data.lineage for data in result.datasets.values()]], allow_nan=False)
    for table in result.tables.values():
        assert set(table.frame.columns) == set(table.columns)
        assert table.frame.index.equals(pd.RangeIndex(len(table.frame)))
    return result


def refusal(kind, inputs, **fields):
    """The error that submission gives, when no values are at hand."""
    with pytest.raises(InputError) as caught:
        _spec(kind, inputs, fields).resolve(_outlines(inputs))
    return caught.value


def codes(result):
    return {warning.code for warning in result.warnings}


def write_for_r(folder, values, table=None):
    """Returns R code that reads the values as `y`, features in rows, and the sample table as `s`."""
    np.asarray(values, float).tofile(folder / "y.bin")
    code = (
        f"y <- matrix(readBin('y.bin', 'double', {values.size}), ncol = {len(values)}); y[is.nan(y)] <- NA\n"
    )
    code += "put <- function(x, name) writeBin(as.double(x), name)\n"
    if table is None:
        return code
    table.frame.to_csv(folder / "s.csv")
    return code + "s <- read.csv('s.csv', row.names = 1, stringsAsFactors = TRUE)\n"


def read_from_r(folder, name, *shape):
    """What R's `put` wrote. A matrix with features in rows comes back as samples by features."""
    return np.fromfile(folder / name).reshape(shape or -1)
