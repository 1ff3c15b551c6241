"""Build the sdist and the wheel into dist/, check them, and install dnn as a user would."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"
MAX_MEGABYTES = 150
EXTENSION = "dnn/runtime/cpu/_cpu.abi3.so"


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    """Return what a command prints, or exit with that if it fails."""
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}Failed: {' '.join(map(str, command))}")
    return result.stdout


def build() -> tuple[Path, Path]:
    """Return a new sdist, and the wheel that was built from it."""
    shutil.rmtree(DIST, ignore_errors=True)
    run(sys.executable, "-m", "build", "--outdir", DIST)
    (sdist,), (wheel,) = DIST.glob("*.tar.gz"), DIST.glob("*-cp311-abi3-*.whl")
    run(sys.executable, "-m", "twine", "check", "--strict", sdist, wheel)
    return sdist, wheel


def check_contents(sdist: Path, wheel: Path) -> None:
    """The sdist is what git tracks. The wheel is the package, with its C++ compiled."""
    tracked = set(run("git", "ls-files").splitlines())
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    compare(sdist, names, tracked - {".gitignore"} | {"PKG-INFO"})

    package = {name for name in tracked if name.startswith("dnn/")}
    compiled = {name for name in package if name.startswith("dnn/runtime/cpu/source/")}
    with zipfile.ZipFile(wheel) as archive:
        compare(wheel, set(archive.namelist()), package - compiled | {EXTENSION})


def compare(archive: Path, names: set[str], expected: set[str]) -> None:
    names = {name for name in names if not name.split("/")[0].endswith((".egg-info", ".dist-info"))}
    if names != expected:
        sys.exit(
            f"{archive.name} differs from what git tracks.\n"
            f"Missing: {sorted(expected - names)}\nStray: {sorted(names - expected)}"
        )
    print(f"{archive.name}: {len(names)} files, {archive.stat().st_size / 1e6:.1f} MB")


def check_install(requirement: str) -> None:
    """Install into a new environment outside the checkout, train there, and weigh it."""
    print(f"Installing {requirement}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        # With no pip of its own, it holds dnn and its dependencies alone.
        venv.create(folder, symlinks=True)
        paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
        python = Path(paths["scripts"], "python")
        run(sys.executable, "-I", "-m", "pip", "--python", python, "install", requirement)
        output = run(python, "-I", ROOT / ".ci/quickstart.py", cwd=Path(folder))
        print(" ", output.splitlines()[-1])
        check_size(paths["purelib"])


def check_size(site: str) -> None:
    """Add up every file that pip installed, with the bytecode that it wrote."""
    sizes = {
        f"{package.name} {package.version}": sum(f.locate().stat().st_size for f in package.files)
        for package in metadata.distributions(path=[site])
    }
    for name in sorted(sizes, key=sizes.get, reverse=True):
        print(f"  {sizes[name] / 1e6:6.1f} MB  {name}")
    megabytes = sum(sizes.values()) / 1e6
    print(f"  {megabytes:6.1f} MB  in all", flush=True)
    if not 0 < megabytes < MAX_MEGABYTES:
        sys.exit(f"A default install must be under {MAX_MEGABYTES} MB.")


def check_wheel_plans() -> None:
    """cibuildwheel refuses a configuration that it does not understand."""
    for platform in ("linux", "macos", "windows"):
        options = "--platform", platform, "--print-build-identifiers"
        identifiers = run(sys.executable, "-m", "cibuildwheel", *options).split()
        if not identifiers:
            sys.exit(f"cibuildwheel would build nothing for {platform}.")
        print("cibuildwheel would build", *identifiers)


def main() -> None:
    check_wheel_plans()
    sdist, wheel = build()
    check_contents(sdist, wheel)
    check_install(str(wheel))
    commit = run("git", "rev-parse", "HEAD").strip()
    check_install(f"git+{ROOT.as_uri()}@{commit}")


if __name__ == "__main__":
    main()
