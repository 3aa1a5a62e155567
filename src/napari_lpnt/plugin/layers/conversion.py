"""Conversion of volumes and scans to napari layer data and back. Independent of Qt.

napari slices oblique affines incorrectly, so arrays are only flipped and transposed, to the
orientation nearest to IPL (inferior, posterior, left). Axial slices then follow the radiological
convention and the other planes are upright. `LayerState.grid` makes the inverse exact.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from napari.layers import Layer
from nibabel import orientations
from numpy.typing import ArrayLike

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.plugin.layers.state import (
    ColorBar,
    DockName,
    LayerData,
    LayerRole,
    LayerSession,
    LayerState,
    Tables,
)

# Anatomical direction at the low and the high end of each spatial axis of a layer.
AXIS_DIRECTIONS = (("S", "I"), ("A", "P"), ("R", "L"))
_DISPLAY_ORIENTATION = orientations.axcodes2ornt([high for _, high in AXIS_DIRECTIONS])
_CONTRAST_SAMPLE_SIZE = 300_000
_PEAK_CANDIDATE_COUNT = 50


def _get_source_orientation(grid: Grid) -> np.ndarray:
    return _compute_orientation(np.asarray(grid.affine, float).tobytes())


@lru_cache(maxsize=64)
def _compute_orientation(affine_bytes: bytes) -> np.ndarray:
    """Cache nibabel's SVD, which every redraw would repeat for each layer."""
    return orientations.io_orientation(np.frombuffer(affine_bytes).reshape(4, 4))


def _get_display_transform(grid: Grid) -> np.ndarray:
    return orientations.ornt_transform(_get_source_orientation(grid), _DISPLAY_ORIENTATION)


def to_display(array: np.ndarray, grid: Grid) -> np.ndarray:
    """Reorient an array to the axis order of a layer.

    Parameters
    ----------
    array : ndarray of shape (x, y, z) or (x, y, z, frame_count)
        Values on `grid`.
    grid : Grid
        Source grid.

    Returns
    -------
    ndarray
        View of `array` in IPL order, with the frame axis first.
    """
    reoriented = orientations.apply_orientation(array, _get_display_transform(grid))
    return np.moveaxis(reoriented, 3, 0) if reoriented.ndim == 4 else reoriented


def from_display(array: np.ndarray, grid: Grid) -> np.ndarray:
    """Return a view of a layer's `array` on its source `grid`: the inverse of `to_display`."""
    source_orientation = _get_source_orientation(grid)
    return orientations.apply_orientation(
        np.moveaxis(array, 0, 3) if array.ndim == 4 else array,
        orientations.ornt_transform(_DISPLAY_ORIENTATION, source_orientation),
    )


def get_display_grid(grid: Grid) -> Grid:
    """Return a grid with the voxels of `grid`, indexed in the axis order of a layer."""
    transform = _get_display_transform(grid)
    depth, height, width = (grid.shape[axis] for axis in np.argsort(transform[:, 0]))
    affine = grid.affine @ orientations.inv_ornt_aff(transform, grid.shape)
    return Grid((depth, height, width), affine, grid.geometry)


def _compute_scale_and_translation(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return napari's `scale` and `translate`, which align non-oblique grids in world space."""
    display_grid = get_display_grid(grid)
    scale, center = display_grid.voxel_size, (np.array(display_grid.shape) - 1) / 2
    return scale, -display_grid.to_world(center)[::-1] - scale * center


def to_viewer(point: np.ndarray, grid: Grid) -> np.ndarray:
    """Convert world coordinates to viewer coordinates.

    Parameters
    ----------
    point : ndarray of shape (..., 3)
        RAS coordinates in mm.
    grid : Grid
        Source grid of the displayed layer.

    Returns
    -------
    ndarray of shape (..., 3)
        Coordinates along the viewer's last three axes, in mm.
    """
    scale, translation = _compute_scale_and_translation(grid)
    return get_display_grid(grid).to_indices(point) * scale + translation


def from_viewer(position: ArrayLike, grid: Grid) -> np.ndarray:
    """Convert viewer coordinates of shape (..., 3) to RAS mm: the inverse of `to_viewer`."""
    scale, translation = _compute_scale_and_translation(grid)
    return get_display_grid(grid).to_world((np.asarray(position) - translation) / scale)


def find_voxel_index(position: tuple[float, ...], grid: Grid) -> tuple[int, int, int] | None:
    """Find the voxel at a viewer position.

    Parameters
    ----------
    position : tuple of float
        Viewer coordinates. The last three are spatial, in mm.
    grid : Grid
        Source grid of the displayed layer.

    Returns
    -------
    tuple of three int, or None
        Index into `grid`, or None if `position` is outside it.
    """
    if len(position) < 3:
        return None
    scale, translation = _compute_scale_and_translation(grid)
    display_index = np.rint((np.array(position[-3:]) - translation) / scale)
    index = np.rint(grid.to_indices(get_display_grid(grid).to_world(display_index))).astype(int)
    if (index < 0).any() or (index >= grid.shape).any():
        return None
    return int(index[0]), int(index[1]), int(index[2])


def build_layer_options(
    grid: Grid,
    name: str,
    ndim: int = 3,
    *,
    dock: DockName | None = None,
    session: LayerSession | None = None,
    role: LayerRole | None = None,
    scan: Scan | None = None,
    label_names: Mapping[int, str] | None = None,
    color_bar: ColorBar | None = None,
    tables: Tables | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Build napari's keyword arguments for an array returned by `to_display`.

    Parameters
    ----------
    grid : Grid
        Source grid of the array.
    name : str
        Display name.
    ndim : {3, 4}
        Number of array dimensions.
    dock, session, role, scan, label_names, color_bar, tables : optional
        Fields of the layer's `LayerState`.
    **options
        Further keyword arguments for napari.

    Returns
    -------
    dict
        `options` with the name, geometry and state added.
    """
    scale, translation = _compute_scale_and_translation(grid)
    state = LayerState(
        grid, dock, session, role, scan, dict(label_names or {}), color_bar, tables or {}
    )
    return {
        **options,
        **state.to_options(),
        "name": name,
        "scale": (1.0, *scale)[-ndim:],
        # The coordinate of a frame is its number, which napari's status bar displays.
        "translate": (1.0, *translation)[-ndim:],
        "units": ("pixel", "mm", "mm", "mm")[-ndim:],
        "axis_labels": ("frame", "axial", "coronal", "sagittal")[-ndim:],
    }


def compute_contrast_limits(array: np.ndarray, *, include_peak: bool = True) -> tuple[float, float]:
    """Compute outlier-robust contrast limits from a subsample of an image.

    Parameters
    ----------
    array : ndarray of shape (x, y, z) or (x, y, z, frame_count)
    include_peak : bool
        Whether the upper limit extends from the 99.9th percentile to the brightest structure.
        The striata fill less than 0.1% of a large field of view, and would otherwise saturate.

    Returns
    -------
    tuple of (float, float)
        Lower and upper limit; the lower is smaller.
    """
    step = max(1, round((array.size / _CONTRAST_SAMPLE_SIZE) ** (1 / 3)))
    values = array[::step, ::step, ::step]
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    low, high = (float(limit) for limit in np.percentile(values, [1, 99.9]))
    # Small negative values in an activity image are noise, so the range starts at zero.
    low = low if low < -0.5 * abs(high) else 0.0
    if include_peak and array.ndim == 3:
        high = max(high, _find_peak_value(array, step))
    return low, high if high > low else max(float(values.max()), low + 1)


def _find_peak_value(array: np.ndarray, step: int) -> float:
    """Return the maximum near the brightest of every `step`-th voxel, ignoring isolated spikes."""
    sample = np.nan_to_num(array[::step, ::step, ::step], posinf=0)
    count = min(_PEAK_CANDIDATE_COUNT, sample.size)
    flat_indices = np.argpartition(sample, -count, axis=None)[-count:]
    peak = -np.inf
    for index in step * np.transpose(np.unravel_index(flat_indices, sample.shape)):
        block = array[*(slice(max(center - 1, 0), center + 2) for center in index)]
        if np.median(block) > 0.5 * float(block.max()):
            peak = max(peak, float(block.max()))
    return peak


def build_image_layer(volume: Volume, name: str, **options: Any) -> LayerData:
    """Build image layer data that share memory with `volume`; see `build_layer_options`."""
    if "contrast_limits" not in options:
        options["contrast_limits"] = compute_contrast_limits(volume.data)
    if "colormap" in options:
        options.setdefault("color_bar", ColorBar(name))
    data = to_display(volume.data, volume.grid)
    return data, build_layer_options(volume.grid, name, data.ndim, **options), "image"


def build_labels_layer(volume: Volume, name: str, **options: Any) -> LayerData:
    """Build labels layer data from a copy of `volume`; see `build_layer_options`."""
    # Use the narrowest dtype: napari JIT-compiles code for 32-bit labels on the GUI thread.
    limits = int(volume.data.min()), int(volume.data.max())
    dtype = np.result_type(*map(np.min_scalar_type, limits))
    data = to_display(volume.data, volume.grid).astype(dtype, "C")
    if names := volume.label_names:
        options["features"] = {"index": list(names), "name": list(names.values())}
    return data, build_layer_options(volume.grid, name, label_names=names, **options), "labels"


def build_scan_color_bar(scan: Scan) -> ColorBar:
    """Declare the colour bar of `scan`, or of an image in its units."""
    return ColorBar("Activity", scan.units) if scan.units else ColorBar("Intensity", "a.u.")


def build_scan_layer(scan: Scan, name: str | None = None, **options: Any) -> LayerData:
    """Build image layer data that reference `scan`, 3D if static; see `build_layer_options`."""
    name = name or (scan.source.name.split(".")[0] if scan.source else "scan")
    middle_frame = scan.data[..., scan.frame_count // 2]
    options.setdefault("contrast_limits", compute_contrast_limits(middle_frame))
    options.setdefault("color_bar", build_scan_color_bar(scan))
    data = scan.data if scan.frame_count > 1 else middle_frame
    return build_image_layer(Volume(data, scan.grid), name, scan=scan, **options)


def get_layer_volume(layer: Layer, grid: Grid | None = None) -> Volume:
    """Return the data of a layer on its source grid.

    Parameters
    ----------
    layer : Layer
        Image or labels layer.
    grid : Grid, optional
        Grid of a layer that has no `LayerState`, such as one from napari's New Labels button.

    Returns
    -------
    Volume
        View of the layer's data. Copy it before passing it to a worker thread.

    Raises
    ------
    InputError
        If the grid is unknown, or labels were transformed or differ between frames.
    """
    data, options, layer_type = layer.as_layer_data_tuple()
    return convert_layer_data((data, options, layer_type), grid)


def convert_layer_data(layer_data: LayerData, grid: Grid | None = None) -> Volume:
    """Apply `get_layer_volume` to `layer_data`, which is what napari passes to a writer."""
    data, options, layer_type = layer_data
    name, state = options.get("name"), LayerState.from_options(options)
    grid = state.grid if state else grid
    if grid is None or np.ndim(data) > 4 or np.shape(data)[-3:] != get_display_grid(grid).shape:
        raise InputError(
            f"The layer '{name}' of shape {np.shape(data)} is not on a scan's grid, so its world "
            "coordinates are unknown. Open or create it with this plugin."
        )
    affine = options.get("affine", np.eye(4))
    if layer_type == "labels" and not np.allclose(affine, np.eye(len(affine))):
        raise InputError(
            f"The layer '{name}' has been moved with the transform tool, which changes its "
            "display but not its voxels. Alt-click that tool to reset the transform."
        )
    data = np.asarray(data)
    if layer_type == "labels" and data.ndim == 4:
        data = _extract_painted_frame(data, name)
    return Volume(from_display(data, grid), grid, state.label_names if state else {})


def _extract_painted_frame(labels: np.ndarray, name: str | None) -> np.ndarray:
    """Reduce 4D `labels` to 3D. All non-empty frames must be equal."""
    painted = [frame for frame in labels if frame.any()] or [labels[0]]
    if any(not np.array_equal(frame, painted[0]) for frame in painted[1:]):
        raise InputError(
            f"The layer '{name}' is painted differently in different frames, but a mask must be "
            "identical in all frames. Paint it in one frame only."
        )
    return painted[0]
