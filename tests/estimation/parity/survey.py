"""The seeded survey on which lavaan's answers were recorded. Run this module to write it for record.R."""

import sys
from functools import cache

import numpy as np
import polars as pl

from tests.estimation.support import draw

POPULATION = """
f =~ 1*q1 + 1.6*q2 + c(1.2, 0.8)*q3 + 0.3*q5; g =~ 1*q4 + 1.2*q5 + 2.5*q6 + 0.3*q8; h =~ 1*q7 + 1.3*q8 + 0.9*q9 + 0.3*q3
f ~ 0.3*x + c(0, 0.4)*1; g ~ 0.4*f + 0.2*w + 0.3*x:w; h ~ 0.3*g; q1 ~ 3*1; q4 ~ 2*1; q6 ~~ 3*q6; x ~~ 0.3*w; w ~ 1*1
"""
SCHOOLS = "level: 1\nf =~ s1 + s2 + s3 + s4; s1 ~~ s2\nlevel: 2\ng =~ s1 + s2 + s3 + s4"


@cache
def survey():
    """p2 and v are q2 and x with blanks, which are likelier where q7 and q9 are high. Each o is a q in three steps."""
    columns, random = draw(POPULATION, 200, seed=7), np.random.default_rng(7)
    columns["site"] = columns.pop("group")
    for name, whole, cause in (("p2", "q2", "q7"), ("v", "x", "q9")):
        columns[name] = np.where(columns[cause] + random.normal(size=400) > 1.5, np.nan, columns[whole])
    columns |= {
        f"o{item}": np.digitize(columns[f"q{item}"] - columns[f"q{item}"].mean(), [-1, 0.5]) for item in range(1, 7)
    }
    schools = draw(SCHOOLS, 400, seed=7, cluster_size=8)
    return columns | {"school": schools.pop("cluster")} | schools


if __name__ == "__main__":
    pl.DataFrame(survey()).fill_nan(None).write_csv(sys.stdout)
