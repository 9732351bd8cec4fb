"""What a researcher relies on when moving between the fits of a study."""

import fedsem
from fedsem.api.results import Result
from fedsem.cli.flags import ModelFlags


def test_a_comparison_says_that_people_were_protected():
    rows = fedsem.simulate("y ~ 0.5*x + 0.2*z", 100, seed=1)
    warning = {"code": "protected", "message": "3 rows were left out."}
    fits = [fedsem.fit(model, rows).to_dict() for model in ("y ~ x + z", "y ~ x + 0*z")]
    assert fedsem.compare([Result(fit) for fit in fits]).warnings == []
    comparison = fedsem.compare([Result(fit | {"warnings": [warning]}) for fit in fits])
    assert comparison.warnings == [warning]
    assert all(warning["message"] in text for text in (comparison.summary(), comparison.to_csv()))


def test_an_empty_group_flag_drops_the_grouping():
    assert ModelFlags(group="", cluster=None) == {"group": None}


def test_a_saved_description_is_read_back(tmp_path):
    description = fedsem.describe(fedsem.simulate("y ~ c(0.5, 0.2)*x", 50, seed=1), group="group")
    description.save(tmp_path / "rows.json")
    assert fedsem.load(tmp_path / "rows.json").summary() == description.summary()
