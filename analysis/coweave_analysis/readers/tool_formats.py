"""Tables that a tool wrote, known by their header: which columns are samples, and on what scale."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from coweave_analysis.errors import InputError, suggestion
from coweave_analysis.readers.labels import sample_names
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
}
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
    found = _maxquant(names, request) or _one_sample(names, request)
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

    return ToolFormat(
        name="MaxQuant protein groups",
        samples=by_measure[_measure(measures, request)],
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
