import numpy as np

from alterscope_services.orchestrator.scim import compose


def block(rows, columns, value=1):
    values = np.zeros((224, 224), np.float32)
    values[slice(*rows), slice(*columns)] = value
    return values


def test_the_region_is_the_dilated_intersection_of_the_dilated_masks():
    shap, cam = block((0, 224), (0, 120), 2), block((50, 100), (100, 200), 3)
    result = compose(shap, cam, shap_threshold=0.5, cam_threshold=0.5)
    assert np.array_equal(result.shap_mask, block((0, 224), (0, 122)))
    assert np.array_equal(result.cam_mask, block((48, 102), (98, 202)))
    assert np.array_equal(result.mask, block((45, 105), (95, 125)))
    assert np.array_equal(result.values, block((50, 100), (100, 120), 6))


def test_negative_shap_and_an_empty_cam_give_no_region():
    area = block((50, 100), (50, 100))
    for shap, cam in [(-area, area), (area, 0 * area)]:
        result = compose(shap, cam, 0, 0)
        assert not result.mask.any()
        assert not result.values.any()
