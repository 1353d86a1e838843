"""Noticing samples that come from one subject, where a model takes them for independent."""

from collections.abc import Sequence

import pandas as pd

from coweave_analysis.errors import listing
from coweave_analysis.progress import Run
from coweave_analysis.readers.labels import SUBJECT_NAME, named


def doubt_independence(samples: pd.DataFrame, run: Run, *, within: Sequence[str] = ()) -> None:
    """Warn if a column such as `patient` repeats among samples that agree on the columns `within`."""
    for name in samples.columns[named(samples.columns, SUBJECT_NAME)]:
        # A column called case or donor may also hold a few groups.
        if name in within or samples[name].nunique() <= 2:
            continue
        if repeats := samples[[name, *within]].dropna().duplicated().sum():
            run.warn(
                "repeated_subjects",
                f"{repeats:,} samples repeat another's {listing([name, *within])}, and were counted as "
                "independent evidence, so the p-values can be too small.",
                "Keep one sample of each with exclude_samples, or average them before the upload.",
            )
