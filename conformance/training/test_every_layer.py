"""The whole catalogue of layers in float32. The sweeps of other areas leave a layer that fails here to this check."""

from functools import partial

from torchvet.testing.layers import check_together, compare_layers, for_each_group, layers_of


@for_each_group
def test_every_layer_is_right(oracle, group):
    """Each layer, loss and common function of torch.nn gives the CPU's outputs, gradients and buffers."""
    compare = partial(compare_layers, oracle, group)
    check_together(layers_of(group), compare, compare)
