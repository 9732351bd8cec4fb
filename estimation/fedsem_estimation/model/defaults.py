"""The parameters that one block has without saying so, by the conventions of lavaan's functions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

from fedsem_estimation.model.table import Block, Row
from fedsem_estimation.options import Options
from fedsem_estimation.result import Level
from fedsem_estimation.syntax.statements import Key, Section


@dataclass(frozen=True)
class Roles:
    """What part each variable plays in a block."""

    latent: dict[str, list[str]]
    """Each factor maps to its indicators."""
    observed: tuple[str, ...]
    indicators: Counter[str]
    outcomes: dict[str, None]
    predictors: dict[str, None]
    exogenous: tuple[str, ...]
    composites: dict[str, dict[str, None]]
    exploratory: dict[str, str]
    parts: tuple[str, ...]

    @classmethod
    def of(cls, section: Section, options: Options) -> "Roles":
        parts: list[str] = []
        latent: dict[str, list[str]] = {name: [] for name in section.latent}
        loaded: list[str] = []
        outcomes: dict[str, None] = {}
        predictors: dict[str, None] = {}
        stated: dict[str, None] = {}
        for term in section.terms.values():
            if term.op == "=~":
                latent[term.lhs].append(term.rhs)
                loaded.append(term.rhs)
            elif term.op == "~" and options.composites and term.rhs in section.composites.get(term.lhs, ()):
                parts.append(term.rhs)
                loaded.append(term.rhs)
            elif term.op == "~":
                outcomes[term.lhs] = predictors[term.rhs] = None
            else:
                stated[term.lhs] = stated[term.rhs if term.op == "~~" else term.lhs] = None
        indicators = Counter(loaded)
        observed = tuple([name for name in {**indicators, **outcomes, **predictors, **stated} if name not in latent])
        modelled = {*latent, *indicators, *outcomes, *stated}
        on_outcomes = {name for name, factors in section.products.items() if outcomes.keys() & factors}
        exogenous = (name for name in predictors if name not in modelled and name not in on_outcomes)
        return cls(
            latent,
            observed,
            indicators,
            outcomes,
            predictors,
            tuple(exogenous),
            section.composites,
            section.exploratory,
            tuple(parts),
        )

    def block(self, group: int, label: str | None, level: Level | None, is_fixed_x: bool) -> Block:
        x, latent = self.exogenous, tuple(self.latent)
        composites = {name: tuple(parts) for name, parts in self.composites.items()}
        named = dict.fromkeys(self.exploratory.values())
        sets = tuple(tuple(factor for factor in latent if self.exploratory.get(factor) == name) for name in named)
        return Block(group, label, level, self.observed, latent, x, x * is_fixed_x, composites, sets, parts=self.parts)

    def markers(self, options: Options) -> set[Key]:
        """List the first loadings and weights that are 1 unless the text says otherwise."""
        if not options.switch("auto_fix_first"):
            return set()
        found: set[Key] = {(name, "~", next(iter(parts))) for name, parts in self.composites.items()}
        if not (options.std_lv or "loadings" in options.effect_coding):
            scaled = {*self.exploratory, *self.composites}
            found |= {(name, "=~", its[0]) for name, its in self.latent.items() if its and name not in scaled}
        return found

    def standardized(self, options: Options) -> set[str]:
        """List the factors whose (residual) variance is 1 unless the text gives it a value or NA."""
        return self.latent.keys() - self.composites.keys() if options.std_lv else set(self.exploratory)


def without_predicted_x(between: Block, level_one: Section, within: Block) -> Block:
    """An x at level 2 is not fixed if a variable of level 1 alone leads to it, since its intercept is then no mean."""
    terms = [term for term in level_one.terms.values() if term.op in ("~", "=~")]
    paths = [(term.rhs, term.lhs) if term.op == "~" else (term.lhs, term.rhs) for term in terms]
    reached = set(within.observed) - set(between.observed)
    while more := {target for source, target in paths if source in reached} - reached:
        reached |= more
    return replace(between, fixed_x=tuple(name for name in between.fixed_x if name not in reached))


def default_covariances(roles: Roles, block: Block, index: int, options: Options) -> Iterator[Row]:
    """Every variance; the covariances of exogenous factors, of final outcomes, and of exogenous observed variables."""
    alone = {names[0] for names in roles.latent.values() if len(names) == 1 and roles.indicators[names[0]] == 1}
    zero = {*roles.composites, *(alone if options.switch("auto_fix_single") else ())}
    standardized, is_free = roles.standardized(options), options.switch("auto_var")
    for name in block.variables:
        if name not in block.exogenous:
            value = 1.0 if name in standardized else None if is_free and name not in zero else 0.0
            yield Row(name, "~~", name, index, value)
    first = [name for name in block.latent if name not in roles.indicators and name not in roles.outcomes]
    final = [name for name in roles.outcomes if name not in roles.indicators and name not in roles.predictors]
    final = [name for name in final if roles.parts or name not in roles.composites]
    final.sort(key=lambda name: block.latent.index(name) if name in roles.latent else len(block.latent))
    pairs: dict[tuple[str, str], float | None] = {}
    for names, is_on, is_orthogonal in (
        (first, options.switch("auto_cov_lv_x"), options.orthogonal or options.orthogonal_x),
        (final, options.switch("auto_cov_y"), options.orthogonal or options.orthogonal_y),
    ):
        for one, other in combinations(names if is_on else (), 2):
            pairs[one, other] = 0.0 if is_orthogonal and one in roles.latent and other in roles.latent else None
    for one, other in combinations((name for name in block.latent if name in roles.exploratory), 2):
        if roles.exploratory[one] == roles.exploratory[other]:
            pairs[one, other] = None
    yield from (Row(one, "~~", other, index, value) for (one, other), value in pairs.items())
    yield from exogenous_covariances(block, index)


def exogenous_covariances(block: Block, index: int) -> Iterator[Row]:
    for place, one in enumerate(block.exogenous):
        for other in block.exogenous[place:]:
            yield Row(one, "~~", other, index, exogenous={one, other} <= set(block.fixed_x))


def observed_means(block: Block, index: int, zero: Iterable[str]) -> Iterator[Row]:
    """Yield the observed variables' means, which are free except for the fixed x and those in `zero`."""
    zero = set(zero)
    for name in block.observed:
        is_fixed_x = name in block.fixed_x
        yield Row(name, "~1", "", index, 0.0 if name in zero and not is_fixed_x else None, is_fixed_x)


def default_means(block: Block, index: int, options: Options, between: tuple[str, ...]) -> Iterator[Row]:
    """A variable that is at both levels has its mean at the upper one."""
    zero = block.observed if not options.switch("int_ov_free") else between if block.level == "within" else ()
    yield from observed_means(block, index, zero)
    is_free = options.switch("int_lv_free") or (block.group > 0 and "intercepts" in options.group_equal)
    for name in block.latent:
        yield Row(name, "~1", "", index, None if is_free and name not in block.composites else 0.0)
