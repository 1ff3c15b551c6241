"""How masks pass through a layer's call. `graph.masking` says what a mask can be."""

from typing import TYPE_CHECKING, Any, NamedTuple

from dnn import ops
from dnn.core import tree
from dnn.core.errors import DNNShapeError
from dnn.core.members import is_dnns
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.graph.masking import IGNORE, ignoring_masks, is_lost, lost_mask_error
from dnn.graph.operation import alias
from dnn.graph.tensor import as_tensor, owned
from dnn.ops.masks import exact, has_steps, mask_of, spread

if TYPE_CHECKING:
    from dnn.layers.base.layer import Layer

_BY_HAND = "Pass it the mask in the call. "


class Rules(NamedTuple):
    """How another library, or another version, treated masks: weights from its files expect that.

    In all of them ops and convolutions drop a mask, and nothing raises.
    """

    name: str
    is_keras: bool = True
    merges_by_and: bool = False
    ignores_beside_state: bool = False
    drops_after_sequences: bool = False


DNN_0_1 = Rules("dnn 0.1", is_keras=False)
KERAS_2 = Rules("Keras 2", merges_by_and=True)
KERAS_3 = Rules("Keras 3", ignores_beside_state=True)
KERAS_3_16 = Rules("Keras 3.16", ignores_beside_state=True, drops_after_sequences=True)


def is_mask(keyword: str) -> bool:
    return keyword == "mask" or keyword.endswith("_mask")


def masks_of(inputs: Any) -> Any:
    """Return the masks of `inputs`, arranged like them, or None if there is none at all."""
    if isinstance(inputs, Tensor):
        return inputs.mask
    masks = tree.map_structure(lambda x: x.mask if isinstance(x, Tensor) else None, inputs)
    return masks if any(mask is not None for mask in tree.flatten(masks)) else None


def needed_masks(inputs: Any, kwargs: dict[str, Any]) -> Any:
    """`masks_of` for a layer that reads them. A lost one raises, unless another is passed."""
    if (masks := masks_of(inputs)) is None:
        return None
    by_hand = any(is_mask(name) and not isinstance(x, bool | None) for name, x in kwargs.items())
    for mask in tree.flatten(masks):
        if is_lost(mask) and not by_hand:
            raise lost_mask_error(context.caller.label, mask, _BY_HAND)
    return _usable(inputs)


def _usable(inputs: Any) -> Any:
    """Return the masks that are not lost, each with the very sizes of its tensor's axes."""

    def usable(x: Any) -> Any:
        known = isinstance(x, Tensor) and isinstance(x.mask, Tensor)
        return exact(mask_of(x), x) if known else None

    masks = tree.map_structure(usable, inputs)
    return masks if any(mask is not None for mask in tree.flatten(masks)) else None


def select(mask: Any, x: Any, otherwise: Any) -> Any:
    """Take `x` where a mask of its leading axes holds."""
    return ops.where(spread(mask, x.shape), x, otherwise)


def with_masks(tensors: Any, masks: Any) -> Any:
    """Return `tensors` under `masks`, in order; any that are left over get none."""
    flat_masks = iter(tree.flatten(masks))
    return tree.map_structure(lambda x: _with_mask(x, next(flat_masks, None)), tensors)


def _with_mask(x: Any, mask: Any) -> Any:
    """Return `x` under `mask`. It may be someone's input, so it is not changed."""
    if not isinstance(x, Tensor) or x.mask is mask:
        return x
    y = alias(x)
    y.mask = mask if mask is None or is_lost(mask) else owned(as_tensor(mask).astype("bool"))
    if isinstance(y.mask, Tensor) and y.mask.shape != x.shape[: y.mask.ndim]:
        raise DNNShapeError(
            f"A mask must cover the leading axes of its tensor, of shape {x.shape}, but has shape "
            f"{y.mask.shape}. Define `compute_mask` for a layer that changes those axes."
        )
    return y


def call(layer: "Layer", args: Any, kwargs: dict[str, Any], training: Any, given: Any) -> Any:
    """Run a layer that has masked inputs, is `given` a mask, or may make one."""
    forms, rules = layer._forms, layer._mask_rules
    if given is not None and not forms.takes_mask:
        args = (with_masks(args[0], given), *args[1:])
    inputs = args[0] if len(args) == 1 else list(args)
    if given is None and masks_of(inputs) is None:
        outputs = layer._compute(args, kwargs, training, None)
        computed = layer.compute_mask(inputs, None)
        return outputs if computed is None else with_masks(outputs, computed)
    if given is not None:
        mask = given
    elif rules is None and layer._needs_mask(inputs, training):
        mask = needed_masks(inputs, kwargs)
    else:
        mask = _usable(inputs)
    lost = (
        None if given is not None else next(filter(is_lost, tree.flatten(masks_of(inputs))), None)
    )
    if given is None and not lost and isinstance(inputs, Tensor) and mask is not inputs.mask:
        inputs = _with_mask(inputs, mask)
        args = (inputs,)
    if rules is None and forms.runs_dnns_call and layer._under_mask and (lost or mask is not None):
        with ignoring_masks():
            outputs = layer._under_mask(inputs, mask, lost, kwargs, training)
        if outputs is not None:
            return outputs
    beside_state = rules and rules.ignores_beside_state and kwargs.get("initial_state") is not None
    outputs = layer._compute(args, kwargs, training, given if beside_state else mask)
    if rules is not None:
        return _hand_on_as_saved(layer, inputs, mask, outputs)
    if layer._computes_mask:
        return _computed(layer, inputs, mask, lost, outputs)
    if layer.supports_masking:
        return _supported(layer, inputs, mask, lost, outputs)
    return tree.map_structure(lambda y: _unsupported(layer, inputs, kwargs, y), outputs)


def _computed(layer: "Layer", inputs: Any, mask: Any, lost: Any, outputs: Any) -> Any:
    with ignoring_masks():
        computed = layer.compute_mask(inputs, mask)
        if lost and _would_hand_on(layer, inputs, computed):
            return still_lost(outputs, lost)
        return with_masks(outputs, computed)


def _would_hand_on(layer: "Layer", inputs: Any, computed: Any) -> bool:
    """Tell whether the outputs would have had a mask, had none been lost, and lack it now."""

    def stand_in(x: Any) -> Any:
        return ops.ones(x.shape[:2], "bool") if is_lost(getattr(x, "mask", None)) else _usable(x)

    made = layer.compute_mask(inputs, tree.map_structure(stand_in, inputs))
    makes_its_own = computed is not None and _usable(inputs) is None
    return not makes_its_own and any(mask is not None for mask in tree.flatten(made))


def still_lost(outputs: Any, lost: str) -> Any:
    return tree.map_structure(lambda y: _with_mask(y, lost), outputs)


def _supported(layer: "Layer", inputs: Any, mask: Any, lost: Any, outputs: Any) -> Any:
    """The layer vouches for the positions, so its inputs' masks stand for any that it lost."""
    found = tree.flatten(masks_of(outputs))
    if any(isinstance(each, Tensor) for each in found) and not any(map(is_lost, found)):
        return outputs
    with ignoring_masks():
        if lost and (layer._mask_mode == IGNORE or not layer._forms.call):
            return with_masks(outputs, masks_of(inputs))
        return outputs if mask is None else with_masks(outputs, layer.compute_mask(inputs, mask))


def _unsupported(layer: "Layer", inputs: Any, kwargs: dict[str, Any], y: Any) -> Any:
    """Return an output of a layer that says nothing of masks, so that its ops have decided."""
    if not isinstance(y, Tensor) or isinstance(y.mask, Tensor) or not has_steps(y):
        return y
    masked = [x for x in tree.flatten((inputs, kwargs)) if getattr(x, "mask", None) is not None]
    masked = [x for x in masked if isinstance(x, Tensor)]
    if not masked:
        return y
    mask = mask_of(masked[0])
    if y.mask is None:  # No op can follow a node pair, or a detour through NumPy.
        unseen = not layer._forms.call or not (is_dnns(layer) or layer._sublayers())
        if not (unseen and y.shape[:2] == masked[0].shape[:2]):
            return y
    if layer._handles_padding and not is_lost(mask) and all(mask_of(x) is mask for x in masked):
        with ignoring_masks():
            if y.ndim > mask.ndim and y.shape[: mask.ndim] == mask.shape:
                return _with_mask(y, mask)
    return _with_mask(y, y.mask or (mask if is_lost(mask) else layer.label))


def _hand_on_as_saved(layer: "Layer", inputs: Any, mask: Any, outputs: Any) -> Any:
    rules, forms = layer._mask_rules, layer._forms
    assert rules is not None
    if layer._drops_mask_under(rules):
        return with_masks(outputs, None)
    if not forms.makes_masks and masks_of(outputs) is not None:
        return outputs
    if forms.makes_masks or layer.supports_masking:
        computed = layer.compute_mask(inputs, mask)
        return outputs if computed is None and mask is None else with_masks(outputs, computed)
    return outputs
