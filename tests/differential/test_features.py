import numpy as np
import pytest

from tests.preprocess.jobs import (
    codes,
    ids,
    logs,
    matrix_of,
    read_counts,
    read_from_r,
    refusal,
    run,
    table_of,
    with_gaps,
    write_for_r,
)

TABLE = table_of(
    group=["case", "control"] * 12,
    stage=["I", "II", "III"] * 8,
    dose=np.random.default_rng(0).uniform(0, 5, 24),
    age=np.random.default_rng(1).normal(50, 10, 24),
    subject=np.repeat(np.arange(101, 113), 2),
)


def differ(values, **fields):
    return run("differential", {"matrix": matrix_of(values), "samples": TABLE}, **fields)


def in_input_order(result, name="feature_tests", rows="p == p"):
    return (
        result.tables[name].frame.query(rows).sort_values("feature", key=lambda ids: ids.str[1:].astype(int))
    )


MODELS = {
    "~ I(group == 'case') + age": ("2", {"phenotype": "group", "confounders": ["age"]}),
    "~ I(group == 'case') + factor(subject)": ("2", {"phenotype": "group", "subject": "subject"}),
    "~ dose + group": ("2", {"phenotype": "dose", "confounders": ["group"]}),
    "~ stage + age": ("2:3", {"phenotype": "stage", "confounders": ["age"]}),
}


@pytest.mark.parametrize("gaps", [0, 0.03])
def test_every_kind_of_phenotype_agrees_with_limma(r, tmp_path, gaps):
    values = with_gaps(logs(24, 300), gaps)
    values[::2, :30] += 1
    code = "".join(
        f"""
        fit <- eBayes(lmFit(y, model.matrix({formula}, s)))
        top <- topTable(fit, {tested}, Inf, sort.by = 'none')
        put(c(fit$coefficients[, 2], fit$t[, 2], top$P.Value, top$adj.P.Val), 'case{number}')
        """
        for number, (formula, (tested, _)) in enumerate(MODELS.items())
    )
    r(write_for_r(tmp_path, values, TABLE) + code, tmp_path, "limma")
    for number, (tested, fields) in enumerate(MODELS.values()):
        result, theirs = differ(values, **fields), read_from_r(tmp_path, f"case{number}", 4, -1)
        first = (
            in_input_order(result) if tested == "2" else in_input_order(result, "contrasts", "level == 'II'")
        )
        np.testing.assert_allclose(first[["effect", "t"]].T, theirs[:2], rtol=1e-6)
        # With gaps, limma's F takes the coefficients' correlation from the complete design; ours is exact.
        if tested == "2" or not gaps:
            np.testing.assert_allclose(in_input_order(result)[["p", "fdr"]].T, theirs[2:], rtol=1e-6)


def test_counts_get_edgers_log_cpm_and_limmas_trend(r, tmp_path):
    counts = read_counts(24, 600)
    counts[::2, :40] *= 2
    result = differ(counts, phenotype="group")
    ours = in_input_order(result)
    code = """
    y <- cpm(calcNormFactors(DGEList(y)), log = TRUE)
    fit <- eBayes(lmFit(y, cbind(1, s$group == 'case')), trend = TRUE)
    put(fit$p.value[, 2], 'p')
    """
    r(write_for_r(tmp_path, counts[:, ids("g", 600).isin(ours["feature"])], TABLE) + code, tmp_path, "edgeR")
    np.testing.assert_allclose(ours["p"], read_from_r(tmp_path, "p"), rtol=1e-6)


def test_the_trend_follows_counts_through_a_preprocess_job():
    inputs = {"matrix": matrix_of(read_counts(24)), "samples": TABLE}
    logged = run("preprocess", inputs, steps=[{"step": "tmm_logcpm"}]).datasets
    direct, later = (run("differential", data, phenotype="group") for data in (inputs, logged))
    assert direct.summary["trend"]
    assert later.tables["feature_tests"].frame.equals(direct.tables["feature_tests"].frame)
    assert not differ(logs(), phenotype="group").summary["trend"]


@pytest.mark.parametrize("phenotype", ["group", "stage", "dose"])
@pytest.mark.parametrize("values", [with_gaps(logs(24, 4000)), read_counts(24, 4000)], ids=["logs", "counts"])
def test_noise_is_significant_at_the_nominal_rate(values, phenotype):
    result = differ(values, phenotype=phenotype, confounders=["age"])
    assert (result.tables["feature_tests"].frame["p"] < 0.05).mean() == pytest.approx(0.05, abs=0.012)
    assert result.summary["n_significant"] <= 1


def test_effects_are_case_minus_control_and_pass_a_cut_off():
    values = logs(24, 300) / 5 + 5
    values[::2, :3] += [2, -2, 0.6]
    result = differ(values, phenotype="group", min_effect=1)
    tests = result.tables["feature_tests"].frame
    assert list(tests.columns[:5]) == ["feature", "effect", "t", "p", "fdr"]
    assert tests["fdr"].is_monotonic_increasing
    assert in_input_order(result)["effect"][:3].tolist() == pytest.approx([2, -2, 0.6], abs=0.2)
    assert set(tests["feature"][tests["significant"]]) == {"g0", "g1"}
    assert [result.summary[key] for key in ("reference", "n_up", "n_down")] == ["control", 1, 1]


def test_of_several_groups_the_furthest_gives_the_effect_or_two_can_be_named():
    values = logs(24, 100)
    values[2::3, 0] -= 5
    top = differ(values, phenotype="stage").tables["feature_tests"].frame.iloc[0]
    assert (top["feature"], top["level"], round(top["effect"])) == ("g0", "III", -5)
    pair = differ(values, phenotype="stage", case="III", reference="II")
    assert pair.summary["groups"] == {"II": 8, "III": 8}
    assert differ(values, phenotype="stage", case="III").summary["groups"] == {"rest": 16, "III": 8}


def test_a_feature_absent_from_one_group_is_named_and_listed_last():
    values = logs()
    values[::2, 4] = np.nan
    result = differ(values, phenotype="group")
    assert result.tables["feature_tests"].frame["feature"].iloc[-1] == "g4"
    assert (result.summary["n_tested"], codes(result)) == (59, {"features_not_tested"})


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"phenotype": "gruop"}, "phenotype"),
        ({"phenotype": "group", "reference": "Control"}, "reference"),
        ({"phenotype": "group", "confounders": ["group"]}, "confounders"),
        ({"phenotype": "group", "subject": "age"}, "subject"),
        ({"phenotype": "group", "exclude_regions": ["chrX"]}, "annotation"),
    ],
)
def test_a_faulty_model_is_refused_at_submission(fields, field):
    assert refusal("differential", {"matrix": matrix_of(logs()), "samples": TABLE}, **fields).field == field


def paired(values, subject, group, **fields):
    sex = ["f" if name in "ace" else "m" for name in subject]
    inputs = {"matrix": matrix_of(values), "samples": table_of(who=list(subject), group=list(group), sex=sex)}
    return (refusal if fields.pop("refused", False) else run)(
        "differential", inputs, phenotype="group", subject="who", **fields
    )


def test_pairing_leaves_out_the_unpaired_and_covers_what_is_constant_within_subjects():
    values = logs(11)
    result = paired(values, "aabbccddeff", "xyxyxyxyxyy", confounders=["sex"])
    assert result.summary["groups"] == {"x": 4, "y": 4}
    assert result.summary["samples_left_out"]["not_in_model"] == ["s8", "s9", "s10"]
    np.testing.assert_allclose(in_input_order(result)["effect"], (values[1:8:2] - values[:8:2]).mean(axis=0))


@pytest.mark.parametrize(
    ("subject", "group", "fields", "code"),
    [
        ("aabbccdd", "xxxxyyyy", {}, "too_few_pairs"),
        ("aabbccdd", "xxxyyyyy", {}, "too_few_pairs"),
        ("aabbccdd", "xzxzyzyz", {"case": "y", "reference": "x"}, "too_few_pairs"),
        ("aabbccde", "xyxyxyzz", {}, "too_few_pairs"),
        ("aaaabbbb", "xxyyxxyy", {}, "repeated_samples"),
    ],
)
def test_a_subjects_samples_never_count_as_independent(subject, group, fields, code):
    error = paired(logs(8), subject, group, refused=True, **fields)
    assert (error.code, error.field) == (code, "subject")


def test_samples_of_one_subject_in_one_group_are_pointed_out():
    inputs = {"matrix": matrix_of(logs(8)), "samples": table_of(donor=list("aabbccdd"), arm=list("xxxxyyyy"))}
    assert codes(run("differential", inputs, phenotype="arm")) == {"repeated_subjects"}


def test_numbered_groups_are_a_trend_with_a_warning_until_a_reference_is_named():
    inputs = {"matrix": matrix_of(logs(9)), "samples": table_of(arm=[1, 2, 3] * 3)}
    assert codes(run("differential", inputs, phenotype="arm")) == {"phenotype_taken_as_number"}
    assert run("differential", inputs, phenotype="arm", reference=1).summary["test"] == "F"
