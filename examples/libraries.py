"""A two-level logic model. An agency holds each library's budget and activity, and two regions their user surveys."""

import polars as pl

import fedsem

LIBRARIES, USERS_OF_EACH = 200, 8

MODEL = """
level: 1
    benefit_w =~ skills + confidence + contacts
    benefit_w ~ visits
level: 2
    benefit_b =~ skills + confidence + contacts
    events ~ a*budget
    attendance ~ b*events
    benefit_b ~ c*attendance
    budget_to_benefit := a*b*c
"""

BETWEEN = """
benefit =~ 1*skills + 0.8*confidence + 0.9*contacts
events ~ 0.7*budget
attendance ~ 0.6*events
benefit ~ 0.5*attendance
benefit ~~ 0.3*benefit
skills ~~ 0.1*skills; confidence ~~ 0.1*confidence; contacts ~~ 0.1*contacts
"""
WITHIN = """
benefit =~ 1*skills + 0.8*confidence + 0.9*contacts
benefit ~ 0.3*visits
"""
ANSWERS = ["skills", "confidence", "contacts"]


def main() -> fedsem.Result:
    libraries = fedsem.simulate(BETWEEN, n=LIBRARIES, seed=1).with_row_index("library")
    # A user's answer is their library's part plus their own.
    of_library = libraries[[number for number in range(LIBRARIES) for _ in range(USERS_OF_EACH)]]
    own = fedsem.simulate(WITHIN, n=len(of_library), seed=2)
    users = (of_library[ANSWERS] + own[ANSWERS]).with_columns(of_library["library"], own["visits"])

    agency = libraries.select("library", "budget", "events", "attendance")
    in_the_east = pl.col("library") < LIBRARIES // 2
    sites = [agency, users.filter(in_the_east), users.filter(~in_the_east)]

    # The agency's key is the cluster column, so it has one row for each library. The surveys need no key.
    with fedsem.rehearsal(sites, key=["library", None, None]) as client:
        result = client.fit(MODEL, cluster="library")

    print(result)
    return result


if __name__ == "__main__":
    main()
