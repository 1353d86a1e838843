"""Tables that a tool wrote, known by their header: which columns are samples, and on what scale."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np

from coweave_analysis.errors import InputError, suggestion
from coweave_analysis.readers.labels import as_arrow, sample_names
from coweave_analysis.readers.numbers import matches
from coweave_analysis.readers.sheet import Sheet
from coweave_analysis.readers.source import Request
from coweave_analysis.scales import Scale

#: Rows in which HTSeq and STAR count the reads that belong to no gene.
READ_TALLIES = (
    r"^(_{0,2}(no_feature|too_low_aQual|not_aligned|alignment_not_unique)|__ambiguous"
    r"|N_(unmapped|multimapping|noFeature|ambiguous))$"
)

_STRANDS: dict[str, Scale] = dict.fromkeys(("unstranded", "stranded_first", "stranded_second"), "counts")
#: Files of one sample, each with its measures. The first is the default.
_ONE_SAMPLE: dict[str, dict[str, Scale]] = {
    "GDC STAR counts": _STRANDS
    | dict.fromkeys(("tpm_unstranded", "fpkm_unstranded", "fpkm_uq_unstranded"), "linear"),
    "STAR counts": _STRANDS,
    "Salmon output": {"NumReads": "counts", "TPM": "linear"},
    "kallisto output": {"est_counts": "counts", "tpm": "linear"},
    "RSEM output": {"expected_count": "counts", "TPM": "linear", "FPKM": "linear"},
    "StringTie output": dict.fromkeys(("TPM", "FPKM", "Coverage"), "linear"),
    "GDC miRNA counts": {"read_count": "counts", "reads_per_million_miRNA_mapped": "linear"},
}
#: Measures that stand side by side for each sample, as in A1_count and A1_fpkm, in order of preference.
_MEASURES = (
    *("(raw|read|expected)?.?counts?", "tpm", "[fr]pkm", "cpm", "maxlfq.intensity", "intensity"),
    *("avg.beta", "avg.signal", "(total.|unique.)?spectral.count", "detection.p.?val(ue)?", "conf.(lo|hi)"),
)
_MEASURED = (
    rf"^(?P<sample>.+?)[-._ ](?P<measure>{'|'.join(_MEASURES)})$",
    rf"^(?P<measure>{'|'.join(_MEASURES)})[-._ :](?P<sample>.+)$",
)
_MAX_ANNOTATION = 50
_FEATURECOUNTS = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]
_MAXQUANT_MEASURES = ("LFQ intensity", "Reporter intensity corrected", "Intensity", "iBAQ")
_MAXQUANT_FLAGS = ("Reverse", "Potential contaminant", "Contaminant", "Only identified by site")
_MAXQUANT_ANNOTATION = ("Majority protein IDs", "Protein names", "Gene names")


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """What a format fixes. Its features are in rows."""

    name: str
    #: The columns of values, each with its sample's name.
    samples: dict[int, str]
    scale: Scale | None = None
    id_column: int = 0
    #: The columns to keep as annotation; None for all the others.
    annotation: list[int] | None = None
    #: Columns in which a + marks a row that is no feature.
    flags: list[int] = field(default_factory=list)


def recognise(sheet: Sheet, request: Request) -> ToolFormat | None:
    names = sheet.names
    found = _maxquant(names, request) or _one_sample(names, request) or _side_by_side(sheet, request)
    if found is None and request.options.measure:
        raise InputError(
            "The file is of no format that has several measures. Leave out the option measure.",
            code="unknown_measure",
            field="measure",
        )
    return found or _by_position(sheet)


def file_sample(request: Request) -> str:
    """The name for the sample of a file that has only one."""
    name = PurePosixPath(request.filename or "").name
    return (sample_names([name])[0] if name else "") or "sample"


def _by_position(sheet: Sheet) -> ToolFormat | None:
    names = sheet.names
    if sheet.format:
        start = 1 if sheet.traits is None else len(names) - len(sheet.traits)
        return ToolFormat(name=sheet.format, samples=dict(enumerate(names[start:], start)))
    if names[:6] == _FEATURECOUNTS:
        columns = [at for at in range(6, len(names)) if names[at]]
        # Attributes asked for with --extraAttributes stand between Length and the files.
        files = [at for at in columns if names[at].lower().endswith((".bam", ".sam", ".cram"))]
        columns = files or [at for at in columns if not names[at].startswith(("gene_", "transcript_"))]
        samples = [names[at] for at in columns]
        samples = sample_names(samples) if files else samples
        return ToolFormat(
            name="featureCounts output", samples=dict(zip(columns, samples, strict=True)), scale="counts"
        )
    return None


def _one_sample(names: list[str], request: Request) -> ToolFormat | None:
    plain = [name.lower().replace(" ", "_") for name in names[:20]]
    for name, measures in _ONE_SAMPLE.items():
        if len(names) == len(plain) and all(measure.lower() in plain for measure in measures):
            measure = _measure(list(measures), request)
            others = [at for at, other in enumerate(plain) if other and other not in map(str.lower, measures)]
            ids = [at for at, other in enumerate(plain) if other in ("gene_id", "target_id", "name")]
            return ToolFormat(
                name=name,
                samples={plain.index(measure.lower()): file_sample(request)},
                scale=measures[measure],
                id_column=0 if 0 in others or not ids else ids[0],
                annotation=others,
            )
    return None


def _side_by_side(sheet: Sheet, request: Request) -> ToolFormat | None:
    """Several measures of each sample, as sequencing providers, FragPipe and GenomeStudio write them."""
    names = sheet.names
    for pattern in () if sheet.format else _MEASURED:
        by_measure: dict[str, dict[int, str]] = defaultdict(dict)
        for at in np.flatnonzero(matches(as_arrow(names), pattern)).tolist():
            if parts := re.match(pattern, names[at], re.IGNORECASE):
                by_measure[parts["measure"]][at] = parts["sample"]
        measured = {at for columns in by_measure.values() for at in columns}
        samples = Counter(sample for columns in by_measure.values() for sample in set(columns.values()))
        repeated = {sample for sample, times in samples.items() if times > 1}
        if len(repeated) > 1 and 2 * len(measured) >= len(names) - _MAX_ANNOTATION:
            measures = [
                measure
                for known in _MEASURES
                for measure, columns in by_measure.items()
                if re.fullmatch(known, measure, re.IGNORECASE) and repeated <= set(columns.values())
            ]
            if len(measures) > 1:
                return ToolFormat(
                    name="a table with several measures of each sample",
                    samples=by_measure[_measure(measures, request)],
                    annotation=[at for at, name in enumerate(names) if name and at not in measured],
                )
    return None


def _maxquant(names: list[str], request: Request) -> ToolFormat | None:
    # R and Perseus change the spaces and capitals of the header.
    plain = "\0".join(names).replace(".", " ").lower().split("\0")
    id_name = next((name for name in ("protein ids", "majority protein ids") if name in plain), None)
    if id_name is None:
        return None
    by_measure = {
        measure: {
            at: names[at][len(measure) + 1 :]
            for at, name in enumerate(plain)
            if name.startswith(f"{measure.lower()} ") and name != "ibaq peptides"
        }
        for measure in _MAXQUANT_MEASURES
    }
    if not (measures := [measure for measure, columns in by_measure.items() if columns]):
        return None

    def places(wanted: tuple[str, ...]) -> list[int]:
        return [plain.index(name.lower()) for name in wanted if name.lower() in plain]

    samples = by_measure[_measure(measures, request)]
    # A labelled study also has each channel's sum over the experiments: "1" beside "1 A" and "1 B".
    channels = {name.split(" ")[0] for name in samples.values() if re.match(r"(\d+|[LMH]) ", name)}
    return ToolFormat(
        name="MaxQuant protein groups",
        samples={at: name for at, name in samples.items() if name not in channels},
        scale="intensities",
        id_column=plain.index(id_name),
        annotation=places(_MAXQUANT_ANNOTATION),
        flags=places(_MAXQUANT_FLAGS),
    )


def _measure(measures: list[str], request: Request) -> str:
    wanted = request.options.measure or measures[0]
    chosen = next((measure for measure in measures if measure.casefold() == wanted.casefold()), None)
    if chosen is None:
        hint = suggestion(wanted, measures)
        raise InputError(
            f"The file has no measure {wanted!r}. {hint}", code="unknown_measure", field="measure"
        )
    others = ", ".join(measure for measure in measures if measure != chosen)
    request.note(
        f"The values are {chosen!r}." + (f" The option measure can choose {others}." if others else "")
    )
    return chosen
