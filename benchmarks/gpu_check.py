"""What `make gpu-check` runs: the GPU tests, then the benchmarks, into one JSON report."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import click

from shardkit.cli.shared import COUNT, SECONDS
from shardkit.operations.bench.feeding import PARTS, machine, time_feeding
from shardkit.operations.bench.feeding.inputs import FOR_A_GPU, FOR_THE_CPU, QUICK

CHECKOUT = Path(__file__).resolve().parents[1]
OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
ALL_PARTS = ("tests", *PARTS)
FOLDER = click.Path(exists=True, file_okay=False)


def run_tests(folder):
    """Run `pytest -m gpu`, and return its status with the outcome of each test."""
    if not importlib.util.find_spec("pytest"):
        return {"status": "absent", "note": "run pip install pytest"}
    results = folder / "tests.xml"
    options = ["-q", "-m", "gpu", "--continue-on-collection-errors", f"--junitxml={results}"]
    status = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=CHECKOUT).returncode
    found = {"passed": {}, "failed": {}, "skipped": {}}
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        name = f"{case.get('classname')}.{case.get('name')}".lstrip(".")
        verdict = next((child for child in case if child.tag in OUTCOMES), None)
        if verdict is None:
            found["passed"][name] = ""
        else:
            found[OUTCOMES[verdict.tag]][name] = verdict.text or verdict.get("message")
    found_no_tests = status == 5  # As without torch, where whole files skip.
    if status and not found_no_tests:
        return {"status": "failed", "note": f"pytest's exit status was {status}", **found}
    return {"status": "ok" if found["passed"] else "skipped", **found}


def commit():
    """The checkout's commit, marked if files were changed; None without git."""
    command = ["git", "describe", "--always", "--dirty"]
    try:
        done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout.strip() or None


def begin_report():
    """The report's head: when and on what it is made, and what is wrong there already."""
    hardware = machine.hardware()
    errors = []
    is_hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    if hardware["nvidia_smi"] and not hardware["gpus"] and not is_hidden_on_purpose:
        errors.append("nvidia-smi lists a GPU that torch cannot use; install a CUDA build of torch")
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": "cuda" if hardware["gpus"] else "cpu",
        "errors": errors,
        "hardware": hardware,
        "versions": machine.versions() | {"commit": commit()},
    }


def size_of_run(device, quick):
    """The inputs' sizes, and the default seconds and runs."""
    if quick:
        return QUICK, 0.05, 1
    return (FOR_A_GPU, 6.0, 3) if device == "cuda" else (FOR_THE_CPU, 1.5, 3)


@click.command()
@click.option("--only", multiple=True, type=click.Choice(ALL_PARTS), help="May be repeated.")
@click.option("--quick", is_flag=True, help="Only see that everything runs, on tiny inputs.")
@click.option("--seconds", type=SECONDS, help="Of each run.  [default: 6, or 1.5 on the CPU]")
@click.option("--runs", type=COUNT, help="How often each loader is run.  [default: 3]")
@click.option("--photos", type=FOLDER, help="Photographs to cut the images from.")
@click.option("--scratch", type=FOLDER, help="For the inputs: 7 GB, or 2 GB on the CPU.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default="gpu-check.json")
def main(only, quick, seconds, runs, photos, scratch, output):
    """Test and time the loaders on this machine's GPU, or on the CPU if it has none."""
    report = begin_report()
    device, errors = report["device"], report["errors"]

    def save():
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(json.dumps(report, indent=1) + "\n")

    save()  # After each step, so that a run that is cut short leaves what it found.
    parts = [part for part in PARTS if part in (only or ALL_PARTS)]
    with tempfile.TemporaryDirectory(prefix="shardkit-gpu-check-", dir=scratch) as folder:
        if "tests" in (only or ALL_PARTS):
            tests = report["tests"] = run_tests(Path(folder).resolve())
            if tests["status"] == "failed":
                errors.append(f"the GPU tests failed: {tests['note']}")
            click.echo(f"The GPU tests: {tests['status']}")
            save()
        if parts:
            sizes, usual_seconds, usual_runs = size_of_run(device, quick)
            options = {"seconds": seconds or usual_seconds, "runs": runs or usual_runs}
            suite = time_feeding(Path(folder), parts, device, sizes, photos=photos, **options)
            inputs = sizes._asdict() | {"synthetic": photos is None}
            report["benchmarks"] = options | {"inputs": inputs} | suite.to_json()
            errors += suite.errors
            click.echo(suite)
            save()

    place = report["hardware"]["gpus"][0] if device == "cuda" else "the CPU alone, with no GPU"
    click.echo(f"This ran on {place}. The report is {output}.")
    for error in errors:
        click.echo(f"Error: {error}", err=True)
    sys.exit(1 if errors else 0)


if __name__ == "__main__":
    main()
