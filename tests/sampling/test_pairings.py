"""Every model, under every design and calibration: it works, or says why not."""

import numpy as np
import pandas as pd
import pytest

import elinfer

N = 96
_rng = np.random.default_rng(0)
_z1, _z2, _u, _v = _rng.normal(size=(4, N))
DATA = pd.DataFrame({"z1": _z1, "z2": _z2, "x": _z1 + _z2 + _v, "w": _rng.uniform(1, 3, N)})
DATA = DATA.assign(y=DATA.x + _u, k=_rng.poisson(2, N), n=_rng.integers(1, 3, N))
DATA = DATA.assign(psu=np.arange(N) // 4, pair=np.arange(N) // 2, h=np.arange(N) // 48)
JACKKNIFE = (DATA.psu.to_numpy()[:, None] != np.arange(24)) * DATA.w.to_numpy()[:, None] * 24 / 23

MODELS = {
    "mean": lambda **o: elinfer.mean(DATA[["y", "x"]], **o),
    "variance": lambda **o: elinfer.variance(DATA.y, **o),
    "skewness": lambda **o: elinfer.skewness(DATA.y, **o),
    "kurtosis": lambda **o: elinfer.kurtosis(DATA.y, **o),
    "correlation": lambda **o: elinfer.correlation(DATA.x, DATA.y, **o),
    "quantile": lambda **o: elinfer.quantile(DATA.y, **o),
    "gini": lambda **o: elinfer.gini(DATA.k, **o),
    "auc": lambda **o: elinfer.auc(DATA.y, positive=DATA.z1 > 0, **o),
    "trimmed_mean": lambda **o: elinfer.trimmed_mean(DATA.y, **o),
    "spearman": lambda **o: elinfer.spearman(DATA.z1, DATA.y, **o),
    "functional": lambda **o: elinfer.functional(lambda y, w: w @ y, DATA.y.values, **o),
    "anova": lambda **o: elinfer.anova(DATA.y, DATA.h, **o).fit,
    "lm": lambda **o: elinfer.lm("y ~ x", DATA, **o),
    "quantile_regression": lambda **o: elinfer.quantile_regression("y ~ x", DATA, **o),
    "glm": lambda **o: elinfer.glm("k ~ x", DATA, "poisson", **o),
    "iv": lambda **o: elinfer.iv("y ~ x", DATA, "z1 + z2", **o),
    "absorbed": lambda **o: elinfer.lm("y ~ x + z1 | h", DATA, **o),
    "controls": lambda **o: elinfer.lm("y ~ x", DATA, controls=["z1", "z2"], **o),
    "survival": lambda **o: elinfer.survival(DATA.w, DATA.k > 0, DATA.h, **o).restricted_mean(2.5),
    "cox": lambda **o: elinfer.cox("w ~ x", DATA, "I(k > 0)", **o),
    "aft": lambda **o: elinfer.aft("log(w) ~ x", DATA, "I(k > 0)", **o),
    "moments": lambda **o: elinfer.moments(lambda y, t: np.tanh(y - t[0]), DATA.y.values, [0], **o),
}
SURVEYS = {
    "weights": elinfer.survey_design(DATA, "w"),
    "stages": elinfer.survey_design(DATA, strata="h", clusters=["psu", "pair"], fpc=[40, 5]),
    "replicates": elinfer.survey_design(
        DATA, "w", replicate_weights=JACKKNIFE, replicate_scale=23 / 24
    ),
    "raked": elinfer.reweight(DATA, means={"z1": 0.1}, design_weights="w", clusters="psu"),
}
DESIGNS = {
    "independent": {},
    "frequencies": {"freq_weights": DATA.n},
    "clusters": {"clusters": DATA.psu},
    "blocks": {"blocks": 3},
} | {name: {"design": design} for name, design in SURVEYS.items()}


class Doubled(elinfer.Calibration):
    name = "doubled"

    def law(self, profile):
        return elinfer.inference.laws.ChiSquare(profile.df, 2)


NAMES = ["chi2", "f", "bartlett", "studentized", "satterthwaite", "exact", "influence"]
NAMES += ["leave-two-out", "normal", "bound"]
OBJECTS = [elinfer.Bootstrap(39), elinfer.Subsampling(39), elinfer.SignFlip(39), Doubled()]
CALIBRATIONS = {name: name for name in NAMES} | {each.name: each for each in OBJECTS}


def should_work(model, design, calibration):
    is_survey, is_unweighted = design in SURVEYS, design in ("independent", "frequencies")
    if (model, design) == ("anova", "blocks"):
        return False
    return {
        "bootstrap": not is_survey,
        "subsampling": not is_survey and design != "blocks" and model != "iv",
        "influence": model != "quantile",
        "bartlett": model == "mean" and not is_survey,
        "studentized": model == "mean" and not is_survey,
        "satterthwaite": is_survey and model != "quantile",
        "exact": model == "quantile" and is_unweighted,
        **dict.fromkeys(["chi2", "f", "doubled", "auto"], True),
    }.get(calibration, model == "mean" and not is_survey and design != "blocks")


@pytest.mark.filterwarnings("ignore::elinfer.ElinferWarning")
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("model", MODELS)
def test_each_pairing_works_or_is_refused_with_its_reason(model, design):
    for name, calibration in ({"auto": "auto"} | CALIBRATIONS).items():
        options = DESIGNS[design] | {"calibration": calibration}
        if not should_work(model, design, name):
            with pytest.raises(
                elinfer.InputError, match=r"(does not apply|takes no|cannot be).*: \w"
            ):
                MODELS[model](**options).test()
            continue
        fit = MODELS[model](**options)
        estimate, error = np.asarray(fit.params), np.asarray(fit.bse)
        near, far = (fit.test(estimate + k * error).pvalue for k in (0.1, 12))
        assert near > 0.1, name
        assert not far > near, name
        if name == "f":
            lower, upper = np.asarray(fit.conf_int()).T
            assert np.all((lower < estimate) & (estimate < upper))
