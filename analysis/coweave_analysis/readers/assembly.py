"""The last steps of reading any matrix: checking its ids and values, its scale, and repeated features."""

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.datasets import Layout, Matrix
from coweave_analysis.matching import duplicate_samples
from coweave_analysis.readers.duplicates import collapse
from coweave_analysis.readers.labels import made_unique, named, report_date_genes
from coweave_analysis.readers.source import Request
from coweave_analysis.scales import Scale, infer_scale

_INSPECTED_SAMPLES = 1000


def compact(numbers: Floats, rows: Bools, columns: Bools) -> Floats:
    """The chosen rows and columns of a C-ordered array, moved to the front of its own memory."""
    if rows.all() and columns.all():
        return numbers
    chosen, places = np.flatnonzero(rows), np.flatnonzero(columns)
    packed = numbers.reshape(-1)[: len(chosen) * len(places)].reshape(len(chosen), len(places))
    adjacent = len(places) and places[-1] - places[0] < len(places)
    step = max(1, 2**16 // numbers.shape[1])
    for start in range(0, len(chosen), step):
        block = numbers[chosen[start : start + step]]
        packed[start : start + step] = block[:, places[0] : places[-1] + 1] if adjacent else block[:, places]
    return packed


def assemble(
    values: Floats,
    samples: pd.Index,
    annotation: pd.DataFrame,
    scale: Scale | None,
    layout: Layout,
    request: Request,
) -> Matrix:
    """A matrix from `values` (samples by features, which it may change) and annotation indexed by feature.

    `scale` is the format's, if it has one.
    """
    if not samples.is_unique:
        advice = "" if layout.settled else "If the samples are in rows, set orientation to samples_in_rows."
        raise duplicate_samples(samples[samples.duplicated()].unique().tolist(), advice)
    features = annotation.index
    repeated = features[features.duplicated()].unique().tolist()
    dates = report_date_genes(features, request)
    for name in annotation.columns[named(annotation.columns, "(gene|hugo|hgnc|mgi)?(symbol|name)|gene")]:
        if annotation[name].dtype == "str":
            report_date_genes(annotation[name], request)
    if repeated and dates.any():
        # Two genes that became the same date are still two genes.
        features = features.where(~dates, made_unique(features))
    declared = request.options.scale
    found = declared or scale or infer_scale(values[:: 1 + len(values) // _INSPECTED_SAMPLES])
    if not features.is_unique:
        keep = collapse(values.T, features, found, request)
        every = np.ones(len(samples), bool)
        values = (
            compact(values.T, keep, every).T if values.T.flags.c_contiguous else compact(values, every, keep)
        )
        features, annotation = features[keep], annotation[keep]
    features = features.rename(None)
    return Matrix(
        values=values,
        samples=samples.rename(None),
        features=features,
        annotation=annotation.set_axis(features),
        scale=found,
        scale_source="declared" if declared else "format" if scale else "values",
        layout=Layout(**vars(layout) | {"repeated_rows": repeated}),
    )
