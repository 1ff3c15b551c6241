"""`ImageLayer`, and the layers that change the size of images without chance."""

from typing import Any, ClassVar

from dnn import ops
from dnn.core import absent, arguments
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import Shape, Tensor
from dnn.graph.operand import Operand
from dnn.graph.probing import probe
from dnn.layers.base.layer import Layer
from dnn.ops.image import INTERPOLATIONS, as_batch
from dnn.ops.nn.windows import check_data_format


@absent.members
class ImageLayer(Layer):
    """Takes an image, a batch, or a dict of "images", "segmentation_masks" and "labels".

    Subclasses see batches with the channels last.
    """

    # The height and the width of the outputs, if they are not those of the inputs.
    _size: tuple[int, int] | None = None
    # Whether pixels move, so that segmentation masks must move with them.
    _moves_pixels: ClassVar[bool] = True

    def __init__(
        self, data_format: str | None = None, bounding_box_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        arguments.reject_unsupported(self, bounding_box_format=bounding_box_format)
        self.data_format = check_data_format(self, data_format)
        if self._dtype.kind != "f":
            raise arguments.invalid(self, "dtype", "a float type", self.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = list(input_shape)
        if len(shape) not in (3, 4):
            raise DNNShapeError(
                f"{self.label} expects an image of 3 axes, the channels included, or a batch of "
                f"them, but got shape {tuple(shape)}."
            )
        start = len(shape) - (3 if self.data_format == "channels_last" else 2)
        shape[start : start + 2] = self._size or shape[start : start + 2]
        return tuple(shape)

    def call(self, data: Any, training: bool | None = True) -> Any:
        images, restore = self._batch(self._images_in(data))
        if not self._keeps_integers:
            images = images if images.dtype.kind == "f" else images.astype(self._dtype)
        plan = self._plan(images.shape[:3], bool(training))
        changed = restore(self._transform(images, plan, nearest=False))
        if not isinstance(data, dict):
            return changed
        outputs = data | {"images": changed}
        if "segmentation_masks" in data and self._moves_pixels:
            masks, restore = self._batch(data["segmentation_masks"])
            if masks.shape[:3] != images.shape[:3]:
                raise DNNShapeError(
                    f"{self.label} expects segmentation masks that differ from the images only in "
                    f"their channels, but got {data['segmentation_masks'].shape} and "
                    f"{data['images'].shape}."
                )
            outputs["segmentation_masks"] = restore(self._transform(masks, plan, nearest=True))
        return outputs

    def _plan(self, shape: tuple[int, ...], training: bool) -> Any:
        """Decide what to do with images of (batch, height, width)."""

    def _transform(self, images: Tensor, plan: Any, *, nearest: bool) -> Any:
        """Carry out a plan. With `nearest`, the values are classes, which must not be blended."""
        raise NotImplementedError

    def _set_size(self, height: int, width: int) -> None:
        self.height = arguments.integer(self, "height", height, 1)
        self.width = arguments.integer(self, "width", width, 1)
        self._size = self.height, self.width

    def _fitted(self, images: Tensor, nearest: bool) -> Any:
        """Return the largest middle part that has the proportions of the output, at its size."""
        interpolation = "nearest" if nearest else "bilinear"
        size = self.height, self.width
        return ops.image.resize(images, size, interpolation, crop_to_aspect_ratio=True)

    def _batch(self, images: Any) -> Any:
        if not isinstance(images, Tensor):
            raise DNNShapeError(
                f"{self.label} expects one tensor of images, but got {type(images).__name__}."
            )
        return as_batch(self.label, images, 2, self.data_format)

    def _images_in(self, data: Any) -> Any:
        if isinstance(data, dict) and ("images" not in data or "bounding_boxes" in data):
            raise DNNValueError(
                f'{self.label} expects a dict with "images", and does not support bounding boxes, '
                f"but got the keys {list(data)}."
            )
        return data["images"] if isinstance(data, dict) else data

    def _output_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(args[0], Operand):
            return super()._output_specs(args, kwargs)
        return probe(self, args, kwargs)


class Resizing(ImageLayer):
    """Resample images to `height` by `width`, like `ops.image.resize`. Integers stay integers."""

    _keeps_integers = True

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self._set_size(height, width)
        self.interpolation = arguments.choice(self, "interpolation", interpolation, INTERPOLATIONS)
        crop = arguments.flag(self, "crop_to_aspect_ratio", crop_to_aspect_ratio)
        pad = arguments.flag(self, "pad_to_aspect_ratio", pad_to_aspect_ratio)
        if crop and pad:
            raise arguments.invalid(self, "pad_to_aspect_ratio", "False when cropping", pad)
        self.crop_to_aspect_ratio, self.pad_to_aspect_ratio = crop, pad
        self.fill_mode = arguments.choice(self, "fill_mode", fill_mode, ("constant",))
        self.fill_value = arguments.number(self, "fill_value", fill_value)
        self.antialias = arguments.flag(self, "antialias", antialias)

    def _transform(self, images: Tensor, plan: None, *, nearest: bool) -> Any:
        return ops.image.resize(
            images,
            (self.height, self.width),
            "nearest" if nearest else self.interpolation,
            self.antialias,
            self.crop_to_aspect_ratio,
            self.pad_to_aspect_ratio,
            fill_value=self.fill_value,
        )


class CenterCrop(ImageLayer):
    """Keep the middle `height` by `width` pixels. A smaller image is enlarged to cover them."""

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self._set_size(height, width)

    def _transform(self, images: Tensor, plan: None, *, nearest: bool) -> Any:
        top, left = (images.shape[1] - self.height) // 2, (images.shape[2] - self.width) // 2
        if top < 0 or left < 0:
            return self._fitted(images, nearest)
        return images[:, top : top + self.height, left : left + self.width]
