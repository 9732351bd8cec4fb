import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import polars as pl
import pytest

import fedsem
from fedsem.cli import COMMANDS, main
from fedsem.cli.progress import describe
from fedsem_estimation.options import Options
from tests.fedsem.study import FULL, PARTIAL

FEDSEM = [sys.executable, "-m", "fedsem"]


@pytest.fixture
def run(capsys, monkeypatch, files):
    monkeypatch.chdir(files)

    def command(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        return SimpleNamespace(code=ending.value.code, **capsys.readouterr()._asdict())

    return command


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(run, name):
    assert f"Usage: fedsem {name}" in run(name, "-h").out


@pytest.mark.parametrize("name", ["check", "fit", "rehearse", "submit"])
def test_every_option_is_a_flag(run, name):
    flags = set(re.findall(r"--[\w-]+", run(name, "--help").out))
    assert {f"--{option.replace('_', '-')}" for option in Options.model_fields} <= flags


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "pydantic", "httpx", "rich"}),
        (["node", "run", "--help"], {"fastapi", "scipy"}),
        (
            ["fit", "y ~ x", "people.csv"],
            {"fastapi", "httpx", "pygraphviz", "jinja2", "sqlalchemy", "chardet", "scipy.linalg"},
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(files, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", *FEDSEM[1:], *arguments]
    log = subprocess.run(command, cwd=files, capture_output=True, text=True, check=True).stderr
    assert not [name for name in unwanted if re.search(rf"\| +{re.escape(name)}\b", log)]


def test_flags_are_the_python_options(run, people):
    flags = ["--group", "area", "--group-order", 'urban,"rural, remote"', "--group-equal", "loadings,intercepts"]
    printed = json.loads(run("fit", FULL, "people.csv", "--json", "--no-fixed-x", "--std-lv", *flags).out)
    groups = {"group": "area", "group_order": ["urban", "rural, remote"], "group_equal": ["loadings", "intercepts"]}
    wanted = fedsem.fit(FULL, people, fixed_x=False, std_lv=True, **groups).to_dict()
    assert (printed["options"], printed["fit"]) == (wanted["options"], pytest.approx(wanted["fit"]))


def test_simulated_rows_are_printed_as_one_table(run):
    printed = pl.read_csv(run("simulate", "y ~ 0.5*x", "-n", 25_000, "--seed", 3, "--key", "id").out.encode())
    assert printed.drop("id").equals(fedsem.simulate("y ~ 0.5*x", 25_000, 3))
    assert printed["id"].n_unique() == 25_000


def test_a_model_may_come_from_standard_input():
    done = subprocess.run([*FEDSEM, "check", "-", "--json"], input=FULL, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["df"] == 5


def test_saved_results_are_compared_and_reported(run, tmp_path):
    for name, model in (("partial", PARTIAL), ("full", FULL)):
        fitted = run("fit", model, "people.csv", "-o", tmp_path / f"{name}.json")
    assert run("report", tmp_path / "full.json").out == fitted.out
    compared = json.loads(run("compare", tmp_path / "full.json", tmp_path / "partial.json", "--json").out)
    assert [(row["name"], row["df_diff"]) for row in compared["models"]] == [("partial", None), ("full", 1)]
    starts = {"html": b"<!doctype", "png": b"\x89PNG", "svg": b"<?xml", "dot": b"digraph", "csv": b'\xef\xbb\xbf"lhs"'}
    run("report", tmp_path / "full.json", *(f"--output={tmp_path}/out.{suffix}" for suffix in starts))
    assert all((tmp_path / f"out.{suffix}").read_bytes().startswith(start) for suffix, start in starts.items())


def test_one_of_several_models_is_reported(run, tmp_path):
    run("fit", PARTIAL, "people.csv", "--also", FULL, "-o", tmp_path / "both.json")
    assert json.loads(run("report", tmp_path / "both.json", "--model", "model2", "--json").out)["model"] == FULL


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["fit", "absent.txt", "people.csv"], "unreadable-model"),
        (["fit", "y ~ zz", "people.csv"], "unknown-variable"),
        (["fit", FULL, "people.csv", "--estimator", "XYZ"], "bad-option"),
        (["fit", FULL, "people.csv", "-o", "people.csv"], "output-is-input"),
        (["fit", FULL, "people.csv", "-o", "result.docx"], "unknown-format"),
        (["fit", FULL, "people.csv", "-o", "absent/result.json"], "no-folder"),
        (["fit", FULL, "people.csv", "--csv", "--table", "icc"], "table-not-computed"),
        (["fit", FULL, "absent.csv", "--csv", "--table", "effects"], "table-not-computed"),
        (["fit", FULL, "absent.csv", "--csv", "--table", "efects"], "unknown-table"),
        (["fit", "people.csv", FULL], "unreadable-model"),
        (["rehearse", "y ~ x +", "absent.csv"], "syntax"),
        (["report", "people.csv"], "unreadable-result"),
    ],
)
def test_a_failure_is_one_line_with_its_code(run, arguments, code):
    done = run(*arguments)
    assert (done.code, done.out) == (1, "")
    assert re.fullmatch(rf"Error \[{code}\]: .+\n", done.err)


def test_a_diagram_of_several_models_is_refused_before_fitting(run):
    done = run("fit", FULL, "absent.csv", "--also", PARTIAL, "-o", "both.png")
    assert (done.code, "one model" in done.err) == (2, True)


@pytest.mark.parametrize("flag", [["--table", "r2"], ["--part", "urban"]])
def test_a_flag_that_would_be_ignored_is_refused(run, flag):
    done = run("fit", FULL, "people.csv", *flag)
    assert (done.code, flag[0] in done.err) == (2, True)


def test_several_models_are_checked(run, tmp_path):
    done = run("check", FULL, "--also", "f =~ NA*q1 + q2 + q3 + q4", "-o", tmp_path / "both.json")
    assert (done.code, done.out.count("The model is")) == (3, 2)
    assert run("report", tmp_path / "both.json", "--model", "model1").out == run("check", FULL).out


def test_drawing_prints_only_the_files_name(tmp_path):
    done = subprocess.run([*FEDSEM, "check", FULL, "-o", "a.png"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == "Wrote a.png\n"


def test_an_unidentified_model_is_shown_and_exits_with_3(run):
    done = run("check", "f =~ NA*q1 + q2 + q3 + q4")
    assert (done.code, "NOT identified" in done.out) == (3, True)


def test_progress_stays_out_of_the_result(run, two_sites):
    federation = ["--url", two_sites.url, "--token", two_sites.token]
    done = run("submit", FULL, *federation, "--dataset", "school/data,clinic/data", "--json")
    assert done.err.endswith(f"Job {json.loads(done.out)['federation']['job']}: done\n")


def test_a_hold_names_its_node_and_rules():
    nodes = [{"node": "school", "state": "answered"}, {"node": "clinic", "state": "held", "rules": ["new-roster"]}]
    assert describe({"id": "j", "state": "held", "nodes": nodes}).endswith("at clinic (new-roster)")


def test_a_study_that_is_opening_shows_its_step():
    status = {"id": "s", "title": "", "state": "running", "nodes": [], "waiting_for": [], "round": 2}
    assert "round 2 (linkage, 40% done)" in describe(status | {"purpose": "Why", "step": "linkage, 40% done"})


def test_the_demo_agrees_with_the_pooled_fit_and_stays_up():
    with subprocess.Popen([*FEDSEM, "demo", "--serve"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = ""
            while "Admin's token" not in printed and (line := demo.stdout.readline()):
                printed += line
            assert float(re.search(r"Largest difference.*: (\S+)", printed)[1]) < 1e-6
            assert "mixed partition" in printed
            url, token = re.search(r"Open (\S+) .*\n.*token: (\S+)", printed).groups()
            assert [job["state"] for job in fedsem.Client(url, token).jobs()] == ["done", "done"]
        finally:
            demo.terminate()
    assert demo.returncode == 0


def test_a_rehearsal_reads_its_files_as_it_is_told(run, tmp_path):
    rows = fedsem.simulate("y ~ 0.5*x", 80, seed=1).with_columns(city=pl.Series(["Łódź", "Plzeň"] * 40))
    (tmp_path / "east.csv").write_bytes(rows.write_csv().encode("cp1250"))
    answer = json.loads(
        run("rehearse", "y ~ x", tmp_path / "east.csv", "--group=city", "--encoding=cp1250", "--json").out
    )
    assert {row["group"] for row in answer["parameters"]} == {"Łódź", "Plzeň"}
    assert answer["federation"]["nodes"][0]["node"] == "east"


def test_without_graphviz_only_diagrams_are_refused(files, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11.so.6: cannot open shared object file')")
    outputs = ["--output", tmp_path / "report.html", "--output", tmp_path / "diagram.svg"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [*FEDSEM, "rehearse", FULL, "people.csv", *outputs], cwd=files, env=environment, capture_output=True, text=True
    )
    assert done.returncode
    assert "libx11-6" in done.stderr
    assert "Traceback" not in done.stderr
    assert "libx11-6" in (tmp_path / "report.html").read_text()
