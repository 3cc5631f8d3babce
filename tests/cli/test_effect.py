import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer
from elinfer.cli import main


@pytest.fixture
def study():
    rng, n = np.random.default_rng(0), 120
    data = pd.DataFrame({"age": rng.uniform(20, 70, n), "site": rng.integers(3, size=n)})
    data["arm"] = rng.choice(["Drug", "Placebo", "Usual care"], n)
    data["took"] = np.where(rng.random(n) < data["age"] / 100, "Yes", "No")
    data["ill"] = 1 * (rng.random(n) < 0.4)
    data["body mass"] = np.where(np.arange(n) == 0, np.nan, rng.normal(25, 3, n))
    return data


@pytest.fixture
def run(study, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    study.to_csv("study.csv", index=False)

    def run(line, status=0, file="study.csv"):
        found = main(["effect", file, *shlex.split(line)])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return run


def test_effects_and_ratios_are_the_librarys(run, study):
    line = "--treatment Took --outcome ILL --covariates age 'I(age**2) + C(site)' --estimand ATO"
    output = json.loads(run(f"{line} --monitor 'body mass' --odds-ratio --json -o out.csv").out)
    effect = elinfer.treatment_effect(
        study, "ill", "took", "age + I(age**2) + C(site)", "ato", treated="Yes"
    )
    assert_allclose(output["effect"]["conf_int"], effect.conf_int(), rtol=1e-6)
    assert_allclose(output["odds_ratio"]["params"], effect.odds_ratio().params)
    assert_allclose(pd.read_csv("out.csv")["weight"], effect.weights)
    assert [row["covariate"] for row in output["balance"] if not row["balanced"]] == ["body mass"]


@pytest.mark.parametrize(("outcomes", "n_empty"), [("'body mass'", 1), ("ill 'body mass'", 0)])
def test_a_row_keeps_its_weight_if_only_one_outcome_lacks_it(run, outcomes, n_empty):
    run(f"--treatment took --outcome {outcomes} --covariates age --missing drop -o out.csv")
    assert pd.read_csv("out.csv")["weight"].isna().sum() == n_empty


def test_weights_for_three_arms_without_an_outcome(run, study):
    line = "--treatment arm --control placebo --covariates 'body mass' --missing drop -o out.csv"
    assert "Drug - Placebo: body mass" in run(f"{line} --plot balance.png").out
    weights = pd.read_csv("out.csv")["weight"]
    assert weights.isna().sum() == 1
    assert_allclose(weights.groupby(study["arm"]).sum(), 119)
    assert Path("balance.png").stat().st_size


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--treatment arm --estimand att", "name it with --treated"),
        ("--treatment site --control 7", "--control 7 is not one of"),
        ("--treatment took --estimand ato --divergence el", "leave out --divergence"),
        ("--treatment took --risk-ratio", "need an --outcome"),
        ("--treatment took --outcome age --odds-ratio", "0 and 1"),
        ("--treatment took --outcome height", "--outcome: study.csv has no column"),
        ("--treatment took --covariates 'body mass'", "--missing drop"),
        ("--treatment took --outcome ill --covariates 'age + ILL'", "cannot be a covariate"),
    ],
)
def test_a_refusal_names_the_option_and_writes_nothing(run, line, words):
    assert words in run(f"{line} -o out.csv", 2).err
    assert not Path("out.csv").exists()


def test_the_guides_command(run):
    guide = Path(__file__).parents[2] / "docs/guides/treatment-effects.md"
    file, line = re.search(r"\$ elinfer effect (\S+) (.*)", guide.read_text("utf-8")).groups()
    assert "Average treatment effect" in run(line, file=file).out
