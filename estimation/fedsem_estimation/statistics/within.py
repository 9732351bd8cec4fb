"""Whether an analysis lies within a study. The coordinator asks this, and every node asks it again."""

from collections.abc import Hashable, Iterator

from fedsem_base.errors import ModelError, RefusedError
from fedsem_estimation.statistics.columns import Coded
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.syntax.expressions import Expression


def require_within(study: DataNeeds, needs: DataNeeds) -> None:
    for reason in _differences(study, needs):
        raise RefusedError("outside-study", f"This fit is outside the study: {reason}. Change it, or open a new study.")


def require_no_text(study: DataNeeds, needs: DataNeeds) -> None:
    """Refuse the model that a study is being opened with, if it takes a text column for a number."""
    for column in study.columns:
        if isinstance(column, Coded) and column.name in needs.variables:
            dummy = f"{column.name} == {study.levels[column.name][-1]!r}"
            advice = f"Use it as the group, or define a dummy such as {dummy:.200} and put that in the model."
            raise ModelError(
                "not-numeric", f"{column.name} is text, but the model needs a number. {advice}", column.name
            )


def _differences(study: DataNeeds, needs: DataNeeds) -> Iterator[str]:
    coded = [column.name for column in study.columns if isinstance(column, Coded)]
    for name, expression in needs.expressions.items():
        if name not in study.variables:
            yield f"{name} is not among its variables, which are {', '.join(study.variables):.300}"
        elif name in coded:
            yield f"{name} is text, so a model needs it as a group or as defined dummies ({name} == '...')"
        elif _shape(expression) != _shape(study.expressions[name]):
            yield f"the study defines {name} otherwise"
        elif (name in needs.cluster_level) != (name in study.cluster_level):
            yield f"the study has {name} at another level"
    if set(map(_shape, needs.preparation.clauses)) != set(map(_shape, study.preparation.clauses)):
        yield f"its filter is {study.preparation.where or 'none':.300}"
    if needs.missing != study.missing:
        yield f"its rows were fixed with missing={study.missing!r}"
    if needs.two_level != study.two_level:
        yield f"it has {'two levels' if study.two_level else 'one level'}"
    if set(needs.groupings) - set(study.groupings):
        yield f"it can be grouped only by {' or '.join(study.groupings)}" if study.groupings else "it has no groups"
    if needs.cluster not in (None, study.cluster):
        yield f"its cluster column is {study.cluster or 'none'}"
    for name, expression in needs.label_expressions.items():
        if name in study.label_expressions and _shape(expression) != _shape(study.label_expressions[name]):
            yield f"the study defines {name} otherwise"
    if [*map(_shape, needs.weight_expressions.values())] != [*map(_shape, study.weight_expressions.values())]:
        yield f"its statistics are weighted by {study.weights}" if study.weights else "it has no sampling weights"
    if extra := [name for name in needs.ordered if name not in study.ordered]:
        yield f"it was not opened with {', '.join(extra):.300} as ordered"
    for name, levels in needs.levels.items():
        if name not in study.ordered and not set(levels) <= set(study.levels.get(name, ())):
            yield f"it does not count those levels of {name}"
    if needs.bootstrap and not study.bootstrap:
        yield "it was not opened with se='bootstrap', though monte_carlo gives intervals without it"
    if needs.higher_moments and not study.higher_moments:
        yield "it was not opened with a robust estimator such as MLR, so it lacks the higher moments that are needed"


def _shape(node: Expression) -> Hashable:
    """Two expressions have the same shape if they differ only in how they are spaced or a number is written."""
    text = repr(float(node.text)) if node.kind == "number" else node.text
    return node.kind, text, tuple(map(_shape, node.arguments))
