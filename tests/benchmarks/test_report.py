from dataclasses import replace

import pytest

from benchmarks.driver import rotated
from benchmarks.report import render, significant
from benchmarks.results import BenchmarkError, Results, Run
from benchmarks.workloads import WORKLOADS

# In three rounds. Keras wins one of them, but PyTorch has the lower median.
STEP_MS = {"dnn": [1, 2, 4], "torch": [3, 10, 6], "keras": [8, 7, 9]}
LAUNCH_SECONDS = {"dnn": [0.2, 0.3, 0.4], "torch": [2, 2, 2], "keras": [5, 6, 7]}
PEAK_MIB = {"dnn": 60, "torch": 300, "keras": 450}


def make_results(frameworks=("dnn", "torch", "keras")):
    results = Results(["mlp"], list(frameworks), rounds=3, seconds=2.0, threads=4, cpu="Some CPU")
    results.sgemm_rates += [100e9, 80e9, 150e9]
    for index in range(3):
        for name in rotated(results.frameworks, index):
            step, launch = STEP_MS[name][index] / 1000, LAUNCH_SECONDS[name][index]
            results.add(Run("mlp", name, index, step, launch, PEAK_MIB[name] << 20, 1000, 2.3))
    return results


def rows(report, first_cell):
    return [line for line in report.splitlines() if line.startswith(f"| {first_cell} |")]


def test_each_framework_takes_each_place():
    orders = ["".join(rotated(["a", "b", "c"], index)) for index in range(4)]
    assert orders == ["abc", "bca", "cab", "abc"]


def test_ratios_pair_the_runs_of_one_round():
    results = make_results()
    # The rounds give 3, 5 and 1.5 against PyTorch, and 8, 3.5 and 2.25 against Keras.
    assert results.ratio("step_seconds", "mlp", "torch", "dnn") == pytest.approx((3, 1.5, 5))
    assert results.ratio("step_seconds", "mlp", "keras", "dnn") == pytest.approx((3.5, 2.25, 8))
    # Here the rounds give 8/3, 0.7 and 1.5, while the ratio of the medians is 8/6.
    assert results.ratio("step_seconds", "mlp", "keras", "torch").median == pytest.approx(1.5)


def test_the_faster_peer_is_chosen_for_each_workload():
    results = make_results()
    for run in list(results.runs):
        results.add(replace(run, workload="cnn", step_seconds=1 if run.framework == "keras" else 2))
    assert (results.faster_peer("mlp"), results.faster_peer("cnn")) == ("torch", "keras")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": float("nan")}, "mlp on dnn ended with loss nan"),
        ({"loss": float("inf")}, "mlp on dnn ended with loss inf"),
        ({"parameters": 999}, "999 trainable parameters on dnn, but 1,000 on torch"),
    ],
)
def test_a_run_that_cannot_be_compared_is_refused(change, message):
    results = make_results(["torch"])
    with pytest.raises(BenchmarkError, match=message):
        results.add(replace(results.runs[0], framework="dnn", **change))


def test_the_tables():
    assert rows(render(make_results()), "mlp") == [
        "| mlp | 2.00 | 6.00 | 8.00 | PyTorch | 3.00x (1.50-5.00) |",
        "| mlp | 0.300 | 2.00 | 6.00 | 0.15x (0.10-0.20) |",
        "| mlp | 60.0 | 300 | 450 | 0.20x (0.20-0.20) |",
        # 155 MFLOP take 1.55 ms at the median sgemm rate.
        "| mlp | 77.5% | 25.8% | 19.4% | 155 |",
    ]


def test_the_conditions():
    results = make_results()
    results.software["dnn kernels"] = "avx2"
    report = render(results)
    for row in ("CPU | Some CPU", "Threads | 4", "100 GFLOP/s (80.0-150)", "dnn kernels | avx2"):
        assert row in report


@pytest.mark.parametrize(
    ("frameworks", "has_speed_up", "has_costs"),
    [
        (["dnn", "torch"], True, True),
        (["dnn", "keras"], True, False),
        (["torch", "keras"], False, False),
        (["dnn"], False, False),
    ],
)
def test_ratios_need_both_frameworks(frameworks, has_speed_up, has_costs):
    report = render(make_results(frameworks))
    assert ("speed-up" in report, "dnn / PyTorch" in report) == (has_speed_up, has_costs)


def add_workload(results, name, **step_seconds):
    results.workloads.append(name)
    for framework, seconds in step_seconds.items():
        results.add(Run(name, framework, 0, seconds, 1.0, 1 << 20, 1000, 2.3))


def test_each_group_has_its_geometric_mean():
    results = make_results(["dnn", "torch"])
    add_workload(results, "cnn", dnn=1, torch=12)
    add_workload(results, "gpt", dnn=1, torch=2)
    add_workload(results, "vae", dnn=1, torch=8)
    report = render(results)
    assert "the faster peer, stacks (2 of 6): 6.00x, lowest 3.00x" in report
    assert "the faster peer, everyday (2 of 10): 4.00x, lowest 2.00x" in report


def test_a_workload_that_a_peer_cannot_run():
    results = make_results()
    add_workload(results, "pinn", dnn=0.001, torch=0.002)
    speed, _, _ = rows(render(results), "pinn")
    assert speed == "| pinn | 1.00 | 2.00 | - | PyTorch | 2.00x (2.00-2.00) |"
    results = make_results(["dnn", "keras"])
    add_workload(results, "pinn", dnn=0.001)
    assert rows(render(results), "pinn")[0] == "| pinn | 1.00 | - | - | - |"


def test_the_baseline_is_compared_but_is_no_peer():
    results = Results([], ["dnn", "baseline", "torch"], 1, 2.0, 4, "Some CPU", sgemm_rates=[1e9])
    add_workload(results, "gpt", dnn=0.002, baseline=0.001, torch=0.006)
    speed, launch, _ = rows(render(results), "gpt")
    assert speed == "| gpt | 2.00 | 1.00 | 6.00 | PyTorch | 3.00x (3.00-3.00) | 0.50x (0.50-0.50) |"
    assert launch.count("1.00x") == 2


def test_the_chart_has_a_bar_for_every_workload():
    pytest.importorskip("matplotlib")
    from benchmarks.chart import draw

    results = Results([], ["dnn", "torch"], 1, 2.0, 4, "Some CPU")
    for index, name in enumerate(WORKLOADS):
        add_workload(results, name, dnn=1, torch=index + 1)
    (axes,) = draw(results).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(WORKLOADS)
    assert [bar.get_width() for bar in axes.patches] == list(range(1, 17))


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.04567, "0.0457"), (1.0, "1.00"), (9.996, "10.0"), (43.21, "43.2"), (10644.6, "10,645")],
)
def test_significant(value, text):
    assert significant(value) == text
