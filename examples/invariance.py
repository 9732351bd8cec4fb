"""Does a wellbeing scale mean the same in towns and in the country? Each of three clinics sees both kinds of patient.

In the simulation it does, but for one item: rural patients score `sleep` higher at any level of wellbeing.
"""

import polars as pl

import fedsem

POPULATION = "wellbeing =~ 1*mood + 0.9*energy + 0.8*calm + 1.1*interest + 0.7*sleep"
MODEL = "wellbeing =~ mood + energy + calm + interest + sleep"


def main() -> tuple[fedsem.ResultSet, fedsem.ResultSet]:
    urban = fedsem.simulate(POPULATION, n=600, seed=1).with_columns(area=pl.lit("urban"))
    rural = fedsem.simulate(POPULATION, n=600, seed=2).with_columns(pl.col("sleep") + 0.6, area=pl.lit("rural"))
    patients = pl.concat([urban, rural])
    clinics = [patients.gather_every(3, offset) for offset in range(3)]

    with fedsem.rehearsal(clinics) as client:
        full = client.invariance(MODEL, group="area", preset="cfa")
        partial = client.invariance(MODEL, group="area", preset="cfa", group_partial=["sleep ~ 1"])

    print("Every item held equal", full.comparison, "With the intercept of sleep free", partial.comparison, sep="\n\n")
    return full, partial


if __name__ == "__main__":
    main()
