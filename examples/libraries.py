"""A two-level logic model. An agency holds each library's budget and activity, and two regions their user surveys."""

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

POPULATION = """
level: 1
    benefit_w =~ 1*skills + 0.8*confidence + 0.9*contacts
    benefit_w ~ 0.3*visits
level: 2
    benefit_b =~ 1*skills + 0.8*confidence + 0.9*contacts
    events ~ 0.7*budget
    attendance ~ 0.6*events
    benefit_b ~ 0.5*attendance
    benefit_b ~~ 0.3*benefit_b
    skills ~~ 0.1*skills; confidence ~~ 0.1*confidence; contacts ~~ 0.1*contacts
"""


def main() -> fedsem.Result:
    rows = fedsem.simulate(POPULATION, n=LIBRARIES * USERS_OF_EACH, seed=1, cluster_size=USERS_OF_EACH)
    rows = rows.rename({"cluster": "library"})
    agency = rows.select("library", "budget", "events", "attendance").unique()
    users = rows.select("library", "visits", "skills", "confidence", "contacts")
    half = len(users) // 2
    sites = {"agency": agency, "north": users[:half], "south": users[half:]}

    # The agency's key is the cluster column, so it has one row for each library. The surveys need no key.
    with fedsem.rehearsal(sites, key=["library", None, None]) as client:
        result = client.fit(MODEL, cluster="library")

    print(result)
    return result


if __name__ == "__main__":
    main()
