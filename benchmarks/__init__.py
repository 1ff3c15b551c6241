"""Compare the training speed of dnn, PyTorch and Keras 3 on JAX, on this machine.

Run `python -m benchmarks` from the repository root, with the `bench` extra installed.

Workloads
    Sixteen float32 models (`workloads.py`) in two groups, which `--workloads` also takes by name.
    The six `stacks` are classifiers of built-in layers, trained with Adam on sparse cross-entropy
    from logits. The ten `everyday` models have a user's own layers, other optimizers and losses,
    clipping, a penalty, a metric, augmentation, or a loop of their own.

    All train on the same seeded random data, reshuffled every epoch. dnn and Keras share one
    definition of each model, and train through the public `fit` with no per-batch callback; `pinn`
    has its own loop, and does not run on Keras. PyTorch runs a hand-written eager loop:
    channels-last, fused optimizers where it has them, denormals flushed, batches gathered from
    tensors in memory. The benchmark stops if the frameworks disagree on the number of trainable
    parameters, or if a loss is not finite.

Another checkout
    `--baseline PATH` adds the dnn in that folder as a contestant, on the models of this checkout.
    With `--frameworks dnn` the two run without the peers.

Runs
    A run is a fresh process that imports one framework and trains one workload. All runs get the
    same thread count and, on Linux, the same cores. A round runs every workload on every framework,
    and the order of the frameworks rotates from round to round. Each framework is imported once
    before the first round, and dnn's bytecode is written, so that no run pays for a cold cache.

Step time
    A shared machine changes speed within seconds, so the runs of one workload take short turns
    while the others sleep. A turn is one epoch of warm-up, and then whole timed epochs for 0.2 s or
    more, unless `--seconds` is less; turns go on until each run has been timed for `--seconds`. A
    run's figure is its median epoch divided by the steps in an epoch, and so includes shuffling
    and batching.

Launch to first step
    From just before the process is created until it has the loss of one batch: interpreter,
    imports, data, model, compilation, and the step itself.

Peak memory
    The peak resident size of the process at the end of the run.

Share of the sgemm rate
    The FLOPs of a step's matrix products (`Workload.flops`) per second, over the rate at which
    NumPy multiplies two float32 matrices of 2048 by 2048, which is measured once in each round.
    FLOPs are counted for the stacks only.

On a GPU
    With `--device gpu` the peer is PyTorch, which must be a CUDA build, with TF32 off. Both
    keep the data on the host and send each batch through pinned memory. The sgemm rate is CuPy's,
    and peak memory is still the host's.

Statistics
    Each figure is the median over the rounds. A machine's speed drifts, so a ratio is taken
    between the runs of one round, and given as the median, lowest and highest of those ratios. The
    faster peer is the one with the lower median step time on that workload. Each group has a
    geometric mean of its own.
"""
