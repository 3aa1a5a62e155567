"""Updates and stacking of the clusters layer and the maps of the active session."""

from collections.abc import Iterable

import numpy as np
from napari.layers import Layer

from napari_lpnt.plugin.layers.conversion import from_display
from napari_lpnt.plugin.layers.state import LayerRole
from napari_lpnt.plugin.layers.visibility import set_visible
from napari_lpnt.plugin.pet import display
from napari_lpnt.plugin.pet.session import MASK_ROLES
from napari_lpnt.plugin.pet.workspace import PetWorkspace


def apply_thresholds(workspace: PetWorkspace) -> None:
    """Update the clusters, and each map that depends on a threshold, without new limits."""
    session = workspace.active_session
    analysis, _ = session.get_voxel_result()
    workspace.registry.update_layer(display.build_clusters_layer(session))
    for role in (*display.MASKED_ROLES, *display.METRIC_ROLES):
        if (layer := workspace.find_layer(role)) is None:
            continue
        if role == LayerRole.MOVIE:
            layer.data.set_source(display.build_movie_source(session))
        else:
            data, indices = from_display(layer.data, analysis.grid), analysis.voxel_mask.indices.T
            if role in display.METRIC_ROLES or np.isnan(data[*indices]).all():
                # The previous limits do not apply to these values.
                workspace.registry.update_layer(display.build_map_layer(session, role))
                continue
            # Assigning `layer.data` would make napari recompute the extent of every layer.
            data[*indices] = display.compute_displayed_values(session, role)
        layer.refresh(extent=False)
    raise_clusters(workspace)


def lock_clusters(workspace: PetWorkspace) -> None:
    """Disable painting of the clusters, which no table or export would follow."""
    if (clusters := workspace.find_layer(LayerRole.CLUSTERS)) is not None:
        clusters.editable = False


def raise_clusters(workspace: PetWorkspace) -> None:
    """Show the clusters above every visible layer, unless they would cover a masked map."""
    layers, clusters = workspace.viewer.layers, workspace.find_layer(LayerRole.CLUSTERS)
    if clusters is None:
        return
    has_masked_map = any(layer.visible for layer in _find_layers(workspace, display.MASKED_ROLES))
    set_visible(clusters, not has_masked_map)
    # A slice of napari's LayerList would construct another, which takes milliseconds.
    layers_above = list(layers)[layers.index(clusters) + 1 :]
    if clusters.visible and any(layer.visible for layer in layers_above):
        layers.move(layers.index(clusters), len(layers))


def raise_map(workspace: PetWorkspace, role: LayerRole) -> None:
    """Show and select the map with `role` as the top layer, and hide the other maps."""
    layers, selected = workspace.viewer.layers, workspace.find_layer(role)
    if selected is None:
        return
    for layer in _find_layers(workspace, [*display.MAP_NAMES, LayerRole.CLUSTERS]):
        set_visible(layer, layer is selected)
    layers.move(layers.index(selected), len(layers))
    layers.selection.active = selected


def hide_input_layers(workspace: PetWorkspace) -> None:
    """Hide the masks, and a scan that covers an MRI. Their colours would pass for a map's."""
    roles = [*MASK_ROLES]
    if workspace.find_layer(LayerRole.UNDERLAY) is not None:
        roles += [LayerRole.MEAN_IMAGE, LayerRole.SCAN]
    for layer in _find_layers(workspace, roles):
        set_visible(layer, False)


def _find_layers(workspace: PetWorkspace, roles: Iterable[LayerRole]) -> list[Layer]:
    return [layer for role in roles if (layer := workspace.find_layer(role)) is not None]
