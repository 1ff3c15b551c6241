"""The command line: `python -m dnn doctor [--check]` and `python -m dnn run script.py`."""

import argparse
import os
import sys
import warnings

import dnn
from dnn.compat import script


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m dnn")
    commands = parser.add_subparsers(required=True, dest="command")
    command = commands.add_parser(
        "doctor", help="show versions, kernels, threads and GPUs, and why anything is unavailable"
    )
    command.add_argument(
        "--check",
        action="store_true",
        help="also run the built-in layers on the device that DNN_DEVICE names, against the CPU",
    )
    command = commands.add_parser(
        "run", help="run a Keras script, with `keras` and `tensorflow.keras` meaning dnn"
    )
    command.add_argument("script", help="the path of a Python file")
    command.add_argument("arguments", nargs=argparse.REMAINDER, default=[], help="for the script")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments)
    if options.command == "doctor":
        return _doctor(options.check)
    if not os.path.isfile(options.script):
        parser.error(f"there is no file {options.script!r}")
    # As they were typed: argparse drops a "--".
    return script.run(options.script, arguments[arguments.index(options.script, 1) + 1 :])


def _doctor(check: bool) -> int:
    from dnn.testing import doctor

    for topic, text in (("dnn", dnn.__version__), *doctor.describe()):
        print(f"{topic + ':':13}{text}")
    try:
        device = dnn.Device.current()
    except dnn.DeviceError:
        return 1
    return _check(device) if check else 0


def _check(device: dnn.Device) -> int:
    from dnn.testing import doctor

    failures = 0
    for name, check in doctor.checks():
        try:
            with warnings.catch_warnings():  # Such as that cuDNN was given up.
                warnings.simplefilter("error", dnn.DNNWarning)
                check()
            print(f"ok      {name}", flush=True)
        except Exception as error:
            failures += 1
            print(f"FAILED  {name}: {error}", flush=True)
    print(
        f"{failures} of the checks failed on {device}." if failures else f"All is well on {device}."
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
