import pandas as pd
import pyreadstat

from party_node.sources import Description, Source, describe
from tests.party_node.sources.helpers import read_labels, read_numbers


def test_spss_missing_codes_and_labels(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"x": [1.5, -99, 97, 98], "g": ["a", "none", "b", "a"]}),
        tmp_path / "data.sav",
        column_labels={"x": "Mood"},
        missing_ranges={"x": [-99, {"lo": 97, "hi": 99}], "g": ["none"]},
    )
    source = Source(tmp_path / "data.sav")
    assert read_numbers(source) == [1.5, None, None, None]
    assert read_labels(source) == ["a", None, "b", "a"]
    assert describe(source)[0] == Description("x", "number", "Mood")


def test_stata_lettered_missing_values(tmp_path):
    frame = pd.DataFrame({"x": [1.5, "a", 2.0], "y": [1, 2, 3]})
    pyreadstat.write_dta(frame, tmp_path / "data.dta", missing_user_values={"x": ["a"]})
    assert read_numbers(Source(tmp_path / "data.dta")) == [1.5, None, 2]
