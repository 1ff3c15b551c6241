"""Time a step of a small model, 32-64-64-10 at a batch of 32, with one ordinary thing changed.

plain          built-in layers, sparse cross-entropy and Adam, through `fit`; it always runs
rmsprop        RMSprop in place of Adam
l2             an L2 regularizer on one kernel
subclass       a subclass of `Model`, with its own `call`
train_step     the model's own `train_step`
metrics        two AUCs and accuracy, on a softmax and one-hot labels
preprocessing  `Normalization` and `Rescaling` in front
own_loop       a loop over `grad` and `optimizer.apply`, in place of `fit`
node_pair      a layer with `forward_node` and `backward_node` in NumPy

Each variant has a process of its own. They take turns as in `benchmarks.duels`.
"""

from contextlib import ExitStack
from statistics import median

from benchmarks import driver, options
from benchmarks.frameworks import NAMES
from benchmarks.report import significant, spread, table
from benchmarks.results import Spread
from benchmarks.variant_models import VARIANTS


def run(variants: list[str], frameworks: list[str], rounds: int, seconds: float) -> str:
    variants = list(dict.fromkeys(["plain", *variants]))
    with ExitStack() as stack:
        entries = {
            (name, case): (stack.enter_context(driver.Child("contestant", name, "variants")), case)
            for case in variants
            for name in frameworks
        }
        times = driver.take_turns(entries, rounds, seconds)
    header, rows = ["Variant"], [[variant] for variant in variants]
    for name in frameworks:
        header += [f"{NAMES[name]} (µs)", "Over plain (min-max)"]
        for row, variant in zip(rows, variants, strict=True):
            ratio = Spread.of_ratios(times[name, variant], times[name, "plain"])
            row += [significant(median(times[name, variant]) * 1e6), spread(ratio)]
    return table(header, rows, "--:")


def main() -> None:
    parser = options.parser("benchmarks.variants", __doc__, rounds=9)
    options.add_names(parser, "--variants", list(VARIANTS))
    parser.add_argument("--seconds", type=options.seconds, default=0.1, help="of one turn")
    arguments = parser.parse_args()
    driver.prepare(arguments.threads, arguments.baseline)
    frameworks = options.contestants(["dnn"], arguments.baseline)
    print(run(arguments.variants, frameworks, arguments.rounds, arguments.seconds))


if __name__ == "__main__":
    main()
