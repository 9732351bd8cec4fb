"""Reading over four waves: a primary school holds the first two, and two secondary schools the last two.

Some pupils went on to neither, so their later waves are missing and the fit is by FIML.
"""

import fedsem

MODEL = """
start =~ 1*read1 + 1*read2 + 1*read3 + 1*read4
gain  =~ 0*read1 + 1*read2 + 2*read3 + 3*read4
"""
POPULATION = f"""{MODEL}
start ~ 20*1
gain  ~ 3*1
start ~~ 4*start + 0.4*gain
gain  ~~ 0.5*gain
"""


def main() -> fedsem.Result:
    pupils = fedsem.simulate(POPULATION, n=700, seed=1).with_row_index("pupil")
    primary = pupils.select("pupil", "read1", "read2")
    later = pupils.select("pupil", "read3", "read4")
    sites = {"primary": primary, "east": later[:300], "west": later[300:600]}

    with fedsem.rehearsal(sites, key="pupil") as client:
        result = client.fit(MODEL, preset="growth", missing="fiml")

    print(result)
    return result


if __name__ == "__main__":
    main()
