"""The direction of a module's link with the phenotype, from the study's design and its anchors.

Both chains fit a module and a phenotype equally well, so nothing else may decide between them.
"""

from dataclasses import dataclass

from coweave_analysis.causal.instruments import STRONG_F, Evidence
from coweave_analysis.causal.spec import StudyDesign
from coweave_analysis.errors import listing

UNDETERMINED = "undetermined"
_FROM_DESIGN = {
    "phenotype_assigned": ("reverse", "By design the phenotype was assigned, so the module responds to it."),
    "phenotype_later": (
        "not_reverse",
        "By design the phenotype arose after the samples were taken, so it cannot have changed the module.",
    ),
}
_NO_EVIDENCE = (
    "No outside evidence was given, and correlation fits both directions equally. Name a genotype or a "
    "randomised perturbation in anchors, or set design if the phenotype was assigned or arose later."
)
_CONFLICTS = ({"forward", "reverse"}, {"reverse", "not_reverse"})


@dataclass(frozen=True)
class Direction:
    #: forward, reverse, not_forward, not_reverse, neither or undetermined.
    direction: str
    basis: str
    #: Two sources of evidence contradict each other.
    conflict: bool = False


def decide_direction(
    design: StudyDesign | None, of_features: Evidence | None, of_phenotype: Evidence | None
) -> Direction:
    """Combine the design with what the anchors of the features and of the phenotype show."""
    findings = [_FROM_DESIGN[design]] if design in _FROM_DESIGN else []
    if of_features:
        findings.append(_finding(of_features, "forward", "the module", "the phenotype"))
    if of_phenotype:
        findings.append(_finding(of_phenotype, "reverse", "the phenotype", "the module"))
    found = {direction for direction, _ in findings}
    basis = " ".join(reason for _, reason in findings) or _NO_EVIDENCE
    if any(conflict <= found for conflict in _CONFLICTS):
        return Direction(UNDETERMINED, f"The evidence conflicts. {basis}", conflict=True)
    if {"not_forward", "not_reverse"} <= found:
        return Direction("neither", f"{basis} That leaves a common cause.")
    ranked = ("forward", "reverse", "not_forward", "not_reverse")
    return Direction(next((direction for direction in ranked if direction in found), UNDETERMINED), basis)


def _finding(evidence: Evidence, direction: str, exposure: str, outcome: str) -> tuple[str, str]:
    if not evidence.anchors:
        return UNDETERMINED, f"No anchor is associated with {exposure}: name one that acts on it."
    names = listing(evidence.anchors)
    subject = f"The anchor {names}" if len(evidence.anchors) == 1 else f"The anchor set {names}"
    strong = f"{subject} moves {exposure} (F = {evidence.f:.0f})"
    p = f"(p = {evidence.p:.2g})"
    reason = {
        "weak": f"{subject} is too weak for {exposure} (F = {evidence.f:.1f}, and {STRONG_F} is needed): "
        "name a stronger one, or add samples.",
        "shared": f"{strong}, but also module {evidence.rival} given this one, so it cannot tell them apart.",
        "effect": f"{strong} and, less closely, {outcome} {p}.",
        "no_effect": f"{strong} but not {outcome} {p}, which would follow if the observed slope were causal.",
        "misplaced": f"{strong}, but {outcome} more closely {p}, so it may act on {outcome} first.",
        "inconsistent": f"{strong} and {outcome} {p}, but no single effect fits all these anchors, so some "
        "act by another route.",
        "inconclusive": f"{strong}, but neither shows an effect on {outcome} {p} nor excludes the observed "
        "one: more samples are needed.",
    }[evidence.verdict]
    return {"effect": direction, "no_effect": f"not_{direction}"}.get(evidence.verdict, UNDETERMINED), reason
