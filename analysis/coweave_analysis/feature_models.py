"""What the jobs that fit one linear model per feature share."""

from typing import Annotated, Any, Literal

from pydantic import Field

from coweave_analysis.arrays import Bools
from coweave_analysis.datasets import Matrix, MatrixOutline
from coweave_analysis.errors import listing
from coweave_analysis.filtering import most_variable
from coweave_analysis.progress import Run
from coweave_analysis.scales import UNLOGGED
from coweave_analysis.specs import INTERPRETER_BYTES, Inputs, Name, Refers, take
from coweave_analysis.study import MatrixSpec, Study


class FeatureModelSpec(MatrixSpec):
    """The fields of a job that models each feature by columns of the sample table."""

    samples: Annotated[Name, Refers("samples")]
    """The sample table. It is joined to the matrix by id."""
    top_features: int | None = Field(None, ge=1)
    """Use this many of the most variable features; null keeps all."""
    rank_features_by: Literal["sd", "mad"] = "sd"
    """How variability is measured for `top_features`."""

    def tested_matrix(self, study: Study, rows: Bools, run: Run) -> tuple[Matrix, dict[str, Any]]:
        """The samples in `rows` and their most variable features, with the start of the job's summary."""
        matrix = study.matrix
        lacking = list(matrix.samples[~rows])
        if lacking:
            matrix = matrix.take_samples(rows)
            run.warn(
                "samples_left_out",
                f"{len(lacking):,} of {len(rows):,} samples lack a value of the model, are in no group "
                f"compared or have no pair, and were left out: {listing(lacking)}.",
                "Nothing, if that is meant. A preprocess job can impute sample variables.",
            )
        if self.top_features is not None and self.top_features < len(matrix.features):
            matrix = matrix.take_features(
                most_variable(matrix.values, self.top_features, self.rank_features_by)
            )
        left_out = study.summary["samples_left_out"] | {"not_in_model": lacking}
        shape = {"n_samples": len(matrix.samples), "n_features": len(matrix.features)}
        return matrix, study.summary | shape | {"samples_left_out": left_out}

    def matrix_bytes(self, inputs: Inputs, rows: Bools) -> tuple[int, int]:
        """The peak memory of `study` and `tested_matrix`, and the number of features that they leave."""
        outline, joined = take(inputs, self.matrix, MatrixOutline), self.join(inputs)
        n_features = min(joined.n_features, self.top_features or joined.n_features)
        subset = bool(joined.only_in_matrix or self.exclude_samples)
        transformed = outline.scale in UNLOGGED if self.transform == "auto" else self.transform != "none"
        counted = transformed and (outline.scale == "counts" or self.transform == "tmm_logcpm")
        copies = 1 + subset + 1.2 * transformed + max(counted, not rows.all())
        copies += n_features / joined.n_features if n_features < joined.n_features else 0
        cells = joined.n_features * (len(joined.positions) + len(joined.only_in_matrix))
        return int(INTERPRETER_BYTES + 8 * cells * copies + 100 * joined.n_features), n_features
