"""Installs dpdt in a new environment, from a wheel and from a git URL, and runs the manual's first commands.

Too slow for the tests: python tools/check_install.py. It checks the last commit, not the working tree.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEEL_LIMIT = 2_000_000
LOG = ROOT / "tests/fixtures/release_0.1/project/logs/g6.csv"
# With no project, and with neither DVC nor Prefect.
THREE_LINES = f"""
import sys, dpdt
from dpdt.config.presets import preset_values
dpdt.train({str(LOG)!r}, settings=preset_values("smoke")).save("policy")
dpdt.load("policy").act([1, 0, 0])
assert not {{"dvc", "prefect"}} & set(sys.modules)
"""


def main() -> None:
    (commands,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {"DO_NOT_TRACK": "1"}
        env["PATH"] = os.pathsep.join([str(scratch / "venv/bin"), os.defpath])

        def run(*command: str | Path, folder: Path = scratch) -> str:
            return subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

        run("git", "clone", "--quiet", ROOT, "checkout")
        # By way of the sdist, which must hold all that the wheel needs.
        run(sys.executable, "-m", "build", "checkout", "--outdir", "dist")
        (wheel,) = (scratch / "dist").glob("*.whl")
        print(f"{wheel.name}: {wheel.stat().st_size:,} bytes", flush=True)
        assert wheel.stat().st_size < WHEEL_LIMIT
        run(sys.executable, "-m", "venv", "venv")
        for label, source in (("wheel", str(wheel)), ("git", f"git+{(scratch / 'checkout').as_uri()}")):
            run("pip", "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
            (scratch / label).mkdir()
            run("sh", "-ec", commands, folder=scratch / label)
            project = scratch / label / "my-project"
            assert "up to date" in run("dvc", "status", folder=project)
            assert "cell 0" in run("dpdt", "sweep", "table1", "--dry-run", folder=project)
            (library := scratch / label / "library").mkdir()
            run("python", "-c", THREE_LINES, folder=library)
            print(f"{label}: a report of {(project / 'results/report.html').stat().st_size:,} bytes", flush=True)
            run("pip", "uninstall", "--quiet", "--yes", "dpdt")


if __name__ == "__main__":
    main()
