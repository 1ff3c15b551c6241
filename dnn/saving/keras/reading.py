"""Opening a Keras file, or an archive that dnn wrote."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from dnn.core import allowance
from dnn.core.errors import DNNValueError, warn
from dnn.layers.base.origins import may_be_drawn
from dnn.layers.base.outlines import leaves
from dnn.saving import restoring
from dnn.saving.checkpoint import hdf5
from dnn.saving.keras.container import CONFIG, WEIGHTS, Archive, KerasFile, Outline
from dnn.saving.keras.writing import IN_WEIGHTS, OWN, substituted


@contextmanager
def opened(file: IO[bytes], zipped: bool) -> Iterator[restoring.Tree | KerasFile]:
    """Yield the contents, whose arrays can be read while the block lasts."""
    with ExitStack() as stack:
        archive = Archive(file) if zipped else None
        outline = Outline(stack.enter_context(archive.opened(WEIGHTS)) if archive else file)
        if archive and OWN in archive.members:
            tree, _ = stack.enter_context(hdf5.read(stack.enter_context(archive.opened(OWN))))
            if tree["config_crc32"] == archive.checksum(CONFIG):
                with restoring.within_limits(tree, archive.size):
                    yield substituted(tree, lambda node: _resolved(node, outline))
                return
            if any(map(_has_own_values, tree["layers"])):
                raise DNNValueError(
                    f"{CONFIG} was changed after dnn wrote it, and its layers have attributes that "
                    "Keras's members lack. Load the file as it was written, and change the model."
                )
            warn(f"{CONFIG} was changed after dnn wrote it, so only Keras's members are read.")
        source = KerasFile(outline, archive)
        with allowance.limited_to(2 * source.size + restoring.SPARE_BYTES):
            yield source


def _has_own_values(record: dict[str, Any]) -> bool:
    """Tell whether a layer's constructor might not bring its attributes back."""
    changed = {*record.get("origins", {}).values()} - {"made"}
    values = leaves(restoring.plain(record.get("attributes", {})))
    return bool(changed) or any(map(may_be_drawn, values))


def _resolved(node: Any, outline: Outline) -> Any:
    refers = isinstance(node, dict) and node.get("class_name") == IN_WEIGHTS
    return outline.arrays[node["config"]] if refers else node
