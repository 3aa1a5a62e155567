import pytest

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.spaces import SpatialNormalization
from napari_lpnt.io.images.loader import open_volume
from napari_lpnt.pet.preprocessing.automatic_masks import (
    check_striatal_uptake,
    select_automatic_masks,
)


def test_check_striatal_uptake_accepts_real_raclopride_mean(external_data_directory):
    image = open_volume(external_data_directory / "anatomy/raclopride_mean.nii.gz")
    assert check_striatal_uptake(image, SpatialNormalization()).code == "tracer_unknown"


def test_select_automatic_masks_unnamed_f18_tracer_needs_named_regions():
    assert select_automatic_masks({"target": ()}, None, "C11").is_tracer_assumed
    with pytest.raises(InputError, match=r"only F18.*--tracer"):
        select_automatic_masks({"target": ()}, None, "F18")
    assert select_automatic_masks({"target": ["striatum"]}, None, "F18").labels_by_role["target"]
