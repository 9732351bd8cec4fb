"""A programme's logic model, from inputs to impact, built up a step at a time.

A funder holds the first two stages, the provider the next two, and an evaluator the last two.
"""

from itertools import pairwise

import polars as pl

import fedsem

STAGES = ["input", "activity", "output", "short", "medium", "impact"]

MEASUREMENT = "".join(f"{stage} =~ {stage}1 + {stage}2 + {stage}3\n" for stage in STAGES)
CHAIN = "".join(f"{effect} ~ {cause}\n" for cause, effect in pairwise(STAGES))
MODELS = {
    "measurement": MEASUREMENT,
    "chain": MEASUREMENT + CHAIN,
    "one shortcut": MEASUREMENT + CHAIN + "short ~ activity\n",
    "two shortcuts": MEASUREMENT + CHAIN + "short ~ activity\nimpact ~ output\n",
}

POPULATION = (
    "".join(f"{stage} =~ 1*{stage}1 + 0.9*{stage}2 + 0.8*{stage}3\n" for stage in STAGES)
    + "".join(f"{effect} ~ 0.6*{cause}\n" for cause, effect in pairwise(STAGES))
    + "short ~ 0.35*activity"
)


def main() -> fedsem.ResultSet:
    projects = fedsem.simulate(POPULATION, n=1000, seed=1).with_row_index("project")
    sites = {
        "funder": projects.select("project", "^(input|activity).$"),
        "provider": projects.select("project", "^(output|short).$"),
        "evaluator": projects.select("project", "^(medium|impact).$"),
    }

    with fedsem.rehearsal(sites, key="project") as client:
        results = client.fit(MODELS, effects=True, paths=True)

    chosen = results["one shortcut"]
    effects = chosen.to_polars("effects").filter(pl.col("source") == "input", pl.col("target").is_in(STAGES))
    paths = chosen.to_polars("paths").filter(pl.col("path").str.contains("^input .* impact$"))
    print(results.comparison)
    with pl.Config(tbl_rows=-1, fmt_str_lengths=60, float_precision=3):
        print("\nEffects of input on each later stage", effects.select("target", "kind", "est", "se"), sep="\n")
        print("\nIts paths to impact", paths.select("path", "est", "se"), sep="\n")
    return results


if __name__ == "__main__":
    main()
