"""scikit-learn's own neighbour tests, run from its wheel on our classes. `pytest -s` prints the counts."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

MODULES = ["neighbors", "neighbors_pipeline", "graph", "lof", "neighbors_tree"]
NOT_OFFERED = "not kernel_density and not gaussian_kde and not two_point"

# The tests that fail, and words of the error that they must fail with. docs/scikit-learn.md says why.
EXCEPTIONS = {
    "test_auto_algorithm": "no attribute '_fit_method'",
    "test_neighbors_minkowski_semimetric_algo_warn": "no attribute '_fit_method'",
    "test_lof": "no attribute '_fit_X'",
    "test_lof_precomputed": "no attribute '_predict'",
    "test_novelty_errors": "is not available when novelty=False' in",
    "test_neighbors_validate_parameters": "haversine needs 2 columns",
    "test_k_and_radius_neighbors_duplicates": "ACTUAL: array([[1],\n           [0],\n           [0]])",
}


def test_scikit_learns_tests_pass_on_our_classes(tmp_path):
    outcomes = tmp_path / "outcomes.json"
    folders = [Path(__file__).parent, *(Path(folder).resolve() for folder in sys.path)]
    command = [sys.executable, "-m", "pytest", "-p", "swap", "-p", "no:cacheprovider", "--tb=line", "-q"]
    command += [f"--outcomes={outcomes}", "-k", NOT_OFFERED, "--pyargs"]
    command += [f"sklearn.neighbors.tests.test_{module}" for module in MODULES]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "SKLEARN_RUN_FLOAT32_TESTS": "1"}
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 1, run.stdout + run.stderr

    cases = {name: case for name, case in json.loads(outcomes.read_text()).items() if case["reached"]}
    failures = [
        (name.partition("::")[2].partition("[")[0], case["error"])
        for name, case in cases.items()
        if case["outcome"] == "failed"
    ]
    counts = Counter(case["outcome"] for case in cases.values())
    print(f"\n{len(cases)} cases reach nearkin: {dict(counts)}", Counter(test for test, _ in failures))
    assert [(test, error) for test, error in failures if EXCEPTIONS.get(test, "\0") not in error] == []
    assert {test for test, _ in failures} == set(EXCEPTIONS)
    assert counts["passed"] > 1000
