"""The `wgcna` job kind."""

from typing import Literal, Self

import numpy as np
from pydantic import Field

from coweave_analysis.datasets import MatrixOutline, SampleTable
from coweave_analysis.design import encode_confounders
from coweave_analysis.errors import InputError
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.traits import choose_traits, contrasts
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.specs import INTERPRETER_BYTES, Inputs, Name, take
from coweave_analysis.study import MatrixSpec


class NetworkSpec(MatrixSpec):
    """The fields of every job that builds a network."""

    traits: list[Name] | None = None
    """Sample columns to test modules and features against. Null is every column but ids, dates,
    constants, free text and the confounders."""
    confounders: list[Name] = Field(default_factory=list)
    """Sample columns that every test adjusts for."""
    top_features: int | None = Field(20_000, ge=4)
    """Build the network on this many of the most variable features; null keeps all."""
    rank_features_by: Literal["sd", "mad"] = "sd"
    """How variability is measured for `top_features`."""
    sample_tree_height: float | None = Field(None, gt=0)
    """Cut the tree of samples at this height and keep the largest group; null keeps all samples."""
    network: NetworkOptions = NetworkOptions()
    top_hubs: int = Field(10, ge=1, le=1000)
    """Rows per module in `hubs`."""
    top_edges: int = Field(500, ge=0, le=100_000)
    """Rows per module in `edges`."""

    def resolve(self, inputs: Inputs) -> Self:
        if self.samples is None and (self.traits or self.confounders):
            raise InputError("traits and confounders name columns of a sample table.", field="samples")
        joined = self.join(inputs)
        table = self.analysed_samples(joined)
        if len(table.frame) < 4 or joined.n_features < 4:
            raise InputError(
                f"A network needs at least 4 samples and 4 features; there are {len(table.frame)} and "
                f"{joined.n_features}. Check the sample ids and the matrix's orientation.",
                code="too_few_samples" if len(table.frame) < 4 else "too_few_features",
                field="matrix",
            )
        traits = choose_traits(table, self.traits, encode_confounders(table, self.confounders))
        return self.model_copy(update={"traits": traits})

    def check_models(self, table: SampleTable) -> None:
        """Refuse samples on which the job's tests cannot be fitted."""
        encode_confounders(table, self.confounders)

    def memory_bytes(self, inputs: Inputs) -> int:
        return self.values_bytes(inputs) + self.network_bytes(inputs)

    def values_bytes(self, inputs: Inputs) -> int:
        """The process, the copies of the matrix, and the tables."""
        joined = self.join(inputs)
        n, p = len(joined.positions) + len(joined.only_in_matrix), self.analysed_features(inputs)
        table, annotation = self.analysed_samples(joined), take(inputs, self.matrix, MatrixOutline).annotation
        n_contrasts = sum(1 for trait in self.traits or [] for _ in contrasts(table, trait))
        # Each row of `feature_traits` repeats its feature's annotation.
        tests = (180 + 28 * (0 if annotation is None else annotation.shape[1])) * p * n_contrasts
        return int(INTERPRETER_BYTES + 8 * n * (3 * joined.n_features + 4 * p + 5 * n) + tests)

    def network_bytes(self, inputs: Inputs) -> int:
        """One features by features array, and the linkage's rows for clusters."""
        p = self.analysed_features(inputs)
        return (np.dtype(self.network.precision).itemsize + 1) * p * p

    def analysed_features(self, inputs: Inputs) -> int:
        """The most features that the modules can hold."""
        n_features = self.join(inputs).n_features
        return min(n_features, self.top_features or n_features)


class WgcnaSpec(NetworkSpec):
    """Find co-expression modules, their hubs, and their associations with sample traits."""

    method_module = "coweave_analysis.network.pipeline"

    kind: Literal["wgcna"]

    def run(self, inputs: Inputs, run: Run) -> Result:
        from coweave_analysis.network.pipeline import analyse_network

        return analyse_network(self, inputs, run).result
