"""Does mentoring raise grades by way of confidence? A charity, a survey firm and a school each hold one variable."""

import fedsem

POPULATION = """
confidence ~ 0.5*mentoring
grade ~ 0.45*confidence + 0.2*mentoring
"""

MODELS = {
    "partial": """
        confidence ~ a*mentoring
        grade ~ b*confidence + c*mentoring
        indirect := a*b
        total := a*b + c
    """,
    "full": """
        confidence ~ a*mentoring
        grade ~ b*confidence
        indirect := a*b
    """,
    "common cause": """
        confidence + grade ~ mentoring
        confidence ~~ 0*grade
    """,
}


def main() -> fedsem.ResultSet:
    pupils = fedsem.simulate(POPULATION, n=2000, seed=1).with_row_index("pupil")
    sites = {
        "charity": pupils.select("pupil", "mentoring"),
        "survey": pupils.select("pupil", "confidence"),
        "school": pupils.select("pupil", "grade"),
    }

    with fedsem.rehearsal(sites, key="pupil") as client:
        # One job, so the nodes release once for all three models.
        results = client.fit(MODELS, monte_carlo=20_000, seed=1)

    print(results.comparison, results["partial"], sep="\n\n")
    return results


if __name__ == "__main__":
    main()
