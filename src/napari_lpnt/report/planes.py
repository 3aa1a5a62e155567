"""Draw orthogonal slices with outlines and overlays, in the radiological convention."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from napari_lpnt.imaging.grid import Grid

# For the plane normal to each RAS axis: its name, and the labels of its left and right edges.
_PLANE_LABELS = (("sagittal", "A", "P"), ("coronal", "R", "L"), ("axial", "R", "L"))
# Red to yellow: its lower end is distinct from a greyscale underlay.
MAP_COLORMAP = LinearSegmentedColormap.from_list("red-yellow", ["#c81e1e", "#ff8c00", "#ffff50"])


class SliceView:
    """One orthogonal slice of the volumes on a grid.

    Parameters
    ----------
    grid : Grid
    axis : {0, 1, 2}
        The RAS axis that is normal to the slice.
    center_mask : ndarray of bool, on `grid`
        The slice with the most voxels of this mask is selected.

    Attributes
    ----------
    position_mm : float
        World coordinate of the slice along `axis`.
    pixel_size_mm : ndarray of shape (2,)
        Width and height of a voxel in the slice.
    """

    def __init__(self, grid: Grid, axis: int, center_mask: np.ndarray) -> None:
        self._grid, self._axis, self._orientation = grid, axis, io_orientation(grid.affine)
        plane_axes = tuple({0, 1, 2} - {axis})
        voxel_counts = apply_orientation(center_mask, self._orientation).sum(axis=plane_axes)
        self._index = int(voxel_counts.argmax())
        voxel_size = grid.voxel_size[np.argsort(self._orientation[:, 0])]
        self.pixel_size_mm = voxel_size[list(plane_axes)]
        self._aspect = self.pixel_size_mm[1] / self.pixel_size_mm[0]

        # An oblique slice has no single coordinate, so use that of the mask within the slice.
        reoriented = apply_orientation(center_mask, self._orientation)
        indices = np.argwhere(reoriented.take([self._index], axis))
        center = indices.mean(axis=0) if len(indices) else (np.array(reoriented.shape) - 1) / 2
        center[axis] = self._index
        affine = grid.affine @ inv_ornt_aff(self._orientation, grid.shape)
        self.position_mm = float(affine[axis] @ [*center, 1])

    def extract_slice(self, data: np.ndarray) -> np.ndarray:
        """Return the slice of the 3D array `data`, with its first row at the bottom."""
        reoriented = np.moveaxis(apply_orientation(data, self._orientation), self._axis, 0)
        return reoriented[self._index, ::-1].T

    def draw_image(self, axes: Axes, data: np.ndarray, **style: Any) -> AxesImage:
        """Draw the slice of the 3D array `data`. `style` is passed to `imshow`."""
        return axes.imshow(self.extract_slice(data), origin="lower", aspect=self._aspect, **style)

    def draw_map(self, axes: Axes, data: np.ndarray, **style: Any) -> AxesImage:
        """Apply `draw_image` to a map, with zeros and NaN transparent over the underlay."""
        masked = np.where(data == 0, np.nan, data)
        return self.draw_image(axes, masked, **{"cmap": MAP_COLORMAP} | style)

    def draw_outlines(self, axes: Axes, masks: Mapping[str, np.ndarray]) -> None:
        """Draw the contour of each 3D mask. The keys of `masks` are the colours."""
        for colour, mask in masks.items():
            if (mask_slice := self.extract_slice(mask)).any():
                height, width = mask_slice.shape
                rows, columns = np.arange(-1, height + 1), np.arange(-1, width + 1)
                axes.contour(
                    columns, rows, np.pad(mask_slice, 1), [0.5], colors=colour, linewidths=0.9
                )

    def crop_and_label(
        self,
        axes: Axes,
        mask: np.ndarray,
        margin_mm: float,
        *,
        title: str | None = None,
        show_position: bool = True,
    ) -> None:
        """Crop `axes`, and label the plane, its world coordinate and its edges.

        Parameters
        ----------
        axes : Axes
        mask : ndarray of bool, on `grid`
            `axes` is cropped to its bounding box.
        margin_mm : float
            Padding around the bounding box.
        title : str, optional
            Replaces the name of the plane.
        show_position : bool
            Whether to append the coordinate. It is omitted if the file defines no origin.
        """
        x_limits, y_limits = self.compute_limits(mask, margin_mm)
        axes.set(xlim=x_limits, ylim=y_limits)
        axes.set_axis_off()
        axes.set_title(self.format_title(title, show_position), fontsize=9, y=1)
        for x, label in zip((0.04, 0.96), self.edge_labels, strict=True):
            text = axes.text(x, 0.5, label, color="white", ha="center", transform=axes.transAxes)
            # The stroke keeps the label legible where the underlay is bright or transparent.
            text.set_path_effects([withStroke(linewidth=1.5, foreground="black")])

    @property
    def edge_labels(self) -> tuple[str, str]:
        """The anatomical directions of the left and right edges, such as ("R", "L")."""
        return _PLANE_LABELS[self._axis][1:] if self._grid.has_known_orientation else ("?", "?")

    def format_title(self, title: str | None = None, show_position: bool = True) -> str:
        """Return a title such as "axial, z = 4 mm". The parameters are as in `crop_and_label`."""
        title = title or _PLANE_LABELS[self._axis][0] * self._grid.has_known_orientation
        if show_position and self._grid.geometry == "file":
            title += f", {'xyz'[self._axis]} = {self.position_mm:z.0f} mm".replace("-", "−")
        return title

    def compute_limits(self, mask: np.ndarray, margin_mm: float) -> list[tuple[float, float]]:
        """Return the padded x and y limits of a 3D `mask`, in pixels of the slice."""
        projection = apply_orientation(mask, self._orientation).any(axis=self._axis)[::-1]
        margin, limits = margin_mm / self._grid.voxel_size.mean(), []
        for axis in (0, 1):
            indices = np.flatnonzero(projection.any(axis=1 - axis))
            upper = min(indices[-1] + margin, projection.shape[axis] - 0.5)
            limits.append((max(indices[0] - margin, -0.5), upper))
        return limits
