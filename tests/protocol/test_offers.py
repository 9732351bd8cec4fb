"""What could never work is refused from the catalog alone, with the dataset's name."""

import pytest
from msgspec import structs

from fedsem_base.errors import FedsemError
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.options import Options
from fedsem_protocol.wire.job import Offer
from fedsem_protocol.wire.offers import Candidate, categories_of, choose_members, declared_levels, is_still_offered
from fedsem_protocol.wire.transport import ANYONE, CatalogColumn, CatalogEntry

X, Y, Z, BIG_X, BIG_Y = (CatalogColumn(name, "number") for name in "xyzXY")
SEX = CatalogColumn("sex", "category", levels=("0", "1"))
SHARED_SEX, BOTH = structs.replace(SEX, shareable=True), ("linking", "missingness")


def site(node, *columns, key="id", consents=("linking",), name="data"):
    return Candidate(node, bytes(32), CatalogEntry(name, columns, (ANYONE,), "", key, key, consents))


def needs(model="y ~ x", **options):
    return Analysis(model, Options(**options)).needs


@pytest.mark.parametrize(
    ("sites", "asked", "code", "named"),
    [
        ([site("a", X), site("b", Y, key=None)], needs(), "no-usable-rows", "b/data"),
        ([site("a", X), site("b", Y, consents=())], needs(), "no-consent-linking", "b/data"),
        ([site("a", X), site("b", Y)], needs(missing="fiml"), "no-consent-missingness", "a/data"),
        ([site("a", X, SEX), site("b", Y)], needs(group="sex"), "not-shareable", "a/data"),
        (
            [site("a", X, SHARED_SEX, consents=BOTH), site("b", X, SEX, consents=BOTH), site("c", Y, consents=BOTH)],
            needs("y ~~ x", group="sex", missing="fiml"),
            "not-shareable",
            "b/data",
        ),
        ([site("a", X), site("b", Y)], needs(ordered=True), "conditional-x-split", "a and b"),
        ([site("a", X), site("a", Y, name="more")], needs(), "two-datasets-at-one-node", "a/data, a/more. Name"),
        ([site("a", X, Y, Z)], needs(group="z"), "not-a-category", "a/data"),
        ([site("a", X, Y)], needs(group="@site"), "no-consent-trusted", "a/data.*Group by a column"),
        ([site("a", X, CatalogColumn("y", "text"))], needs(), "not-numeric", "a/data"),
        ([site("a", X, Y), site("b", BIG_X, Y)], needs(), "names-disagree", "a/data has x, but b/data has X"),
        ([site("a", X, Y), site("b", BIG_X, BIG_Y)], needs(), "names-disagree", "b/data has [XY]"),
        ([site("a", X, Y)], needs("y ~ id"), "unknown-variable", "a/data"),
        ([site("a", X, Y)], needs(where="x > 0 & sexx == 1"), "unknown-variable", "column 9"),
        ([site("a", X), site("b", Y)], needs(where="x > y"), "filter-across-nodes", "a and b"),
        ([site("a", X), site("b", Y, Z)], needs(define={"x": "log(x + z)"}), "definition-across-nodes", "a and b"),
        (
            [site("a", X, Y, SEX), site("b", X, Y, CatalogColumn("sex", "category", levels=("1", "2")))],
            needs("y ~ x + sex"),
            "levels-disagree",
            "1, 2 in b/data",
        ),
    ],
)
def test_it_is_refused_before_any_node_hears_of_it(sites, asked, code, named):
    with pytest.raises(FedsemError, match=named) as raised:
        choose_members(asked, "ring", sites)
    assert raised.value.code == code


def test_a_node_that_has_only_the_filters_column_takes_part():
    sites = [site("a", X, Y), site("b", Z), site("c", SEX)]
    assert [member.node for member in choose_members(needs(where="z > 0"), "ring", sites)] == ["a", "b"]


@pytest.mark.parametrize("first", [[X], [X, BIG_X, Y]])
def test_names_that_differ_in_case_may_be_different_variables(first):
    assert len(choose_members(needs(), "ring", [site("a", *first), site("b", BIG_X, Y)])) == 2


def test_a_site_may_lack_a_level():
    wider = CatalogColumn("sex", "category", levels=("0", "1", "2"))
    assert declared_levels(needs("y ~ sex"), [site("a", Y, SEX), site("b", Y, wider)]) == {"sex": wider.levels}


@pytest.mark.parametrize(("other", "expected"), [(("0", "1"), ("0", "1")), (("1", "2"), ("0", "1", "2")), ((), ())])
def test_two_levels_at_one_site_do_not_vouch_for_another(other, expected):
    sites = [site("north", X, SEX), site("south", X, CatalogColumn("sex", "category", levels=other))]
    assert categories_of(sites) == {"sex": expected}


@pytest.mark.parametrize("more", [{"shareable": ("sex", "class")}, {"shareable": ("class",), "assisted": True}])
def test_allowing_more_keeps_a_study_going_and_any_other_change_does_not(more):
    agreed = Offer(("x", "sex", "class"), ("class",), "nhs")
    wider = structs.replace(agreed, **more)
    assert is_still_offered(agreed, wider)
    assert not is_still_offered(wider, agreed)
    assert not is_still_offered(agreed, structs.replace(wider, columns=("sex", "class")))
    assert not is_still_offered(agreed, structs.replace(wider, key_namespace="other"))
