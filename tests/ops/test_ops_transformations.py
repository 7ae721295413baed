"""Attention and the gated projection under JAX's transformations, with the launches they take."""

import jax
import numpy as np
import pytest

from ops_subjects import ATTENTION, EACH_SUBJECT
from ops_testing import EMULATED, assert_near, calling, gradient, normal


def assert_transforms(subject, transform, arrays, forward, backward=0):
    with calling(EMULATED, **subject.calls(forward, backward)):
        actual = jax.jit(transform(subject.on("kernel")))(*arrays)
    assert_near(actual, subject.expected(transform, *arrays))


@EACH_SUBJECT
def test_a_repeated_eager_call_compiles_nothing(subject, caplog):
    function = gradient(subject.on("kernel"))
    with calling(EMULATED, **subject.calls(2, 2)):
        function(*subject.arrays)
        with jax.log_compiles():
            again = function(*subject.arrays)
    assert "Compiling" not in caplog.text
    assert_near(again, subject.expected(gradient, *subject.arrays))


@EACH_SUBJECT
def test_a_cached_trace_serves_different_gradients_in_turn(subject):
    expected = subject.expected(gradient, *subject.arrays)
    for argnums in [(0, 3), (0,), (0, 3)]:
        with calling(EMULATED, **subject.calls(1, 1)):
            again = jax.jit(gradient(jax.jit(subject.on("kernel")), argnums))
            actual = again(*subject.arrays)
        assert_near(actual, tuple(expected[i] for i in argnums))


@EACH_SUBJECT
def test_nested_vmaps_make_one_launch(subject):
    first, *others = subject.stacked(subject.axes)
    inner = (2, *(None for _ in others))

    def transform(function):
        return jax.vmap(jax.vmap(function, inner), subject.axes)

    assert_transforms(subject, transform, [np.stack([first, -first, first], 3), *others], 1)


@EACH_SUBJECT
@pytest.mark.jax_versions
def test_the_gradient_of_a_vmap_is_one_launch(subject):
    def transform(function):
        return gradient(jax.vmap(jax.jit(function), subject.axes))

    assert_transforms(subject, transform, subject.stacked(subject.axes), 1, 1)


@EACH_SUBJECT
def test_a_vmap_of_input_gradients_is_one_launch(subject):
    def transform(function):
        return jax.vmap(gradient(function, (0,)), subject.axes)

    assert_transforms(subject, transform, subject.stacked(subject.axes), 1, 1)


@EACH_SUBJECT
def test_each_element_gets_parameter_gradients_of_its_own(subject):
    def transform(function):
        return jax.vmap(gradient(function), subject.axes)

    # Attention's kernel sums the bias's gradient over all that it is given.
    backward = 2 if subject is ATTENTION else 1
    assert_transforms(subject, transform, subject.stacked(subject.axes), 1, backward)


@EACH_SUBJECT
def test_mapped_parameters_take_a_launch_each(subject):
    axes = [0 if axis is None else None for axis in subject.axes]
    arrays = subject.stacked(axes, 3)
    assert_transforms(subject, lambda function: gradient(jax.vmap(function, axes)), arrays, 3, 3)


@pytest.mark.parametrize("bias_axis", [0, None])
def test_a_vmap_of_unbatched_attention_is_one_launch(bias_axis):
    q, k, v, bias, mask = ATTENTION.arrays
    arrays = q, k, v, bias if bias_axis is None else normal(0, 4, *bias.shape), mask

    def transform(function):
        return jax.vmap(gradient(function), (0, 0, 0, bias_axis, 0))

    assert_transforms(ATTENTION, transform, arrays, 1, 1)


def test_vmap_does_not_repeat_a_shared_bias():
    function = jax.vmap(ATTENTION.on("kernel"), ATTENTION.axes)
    with calling(EMULATED):
        text = jax.jit(function).lower(*ATTENTION.arrays).as_text()
    (call,) = [line for line in text.splitlines() if "@VoltaDotAttention" in line]
    assert "tensor<1x4x10x12xf16>" in call


@EACH_SUBJECT
@pytest.mark.jax_versions
def test_remat_within_scan(subject):
    def transform(function):
        def layers(first, *others):
            layer = jax.checkpoint(lambda x, _: (x + function(x, *others) / 4, None))
            return jax.lax.scan(layer, first, length=2)[0]

        return gradient(layers)

    # The gated projection saves only its inputs, so it has nothing to run again.
    assert_transforms(subject, transform, subject.arrays, 4 if subject is ATTENTION else 2, 2)


@EACH_SUBJECT
def test_a_jacobian_is_one_launch(subject):
    def transform(function):
        return jax.jacrev(lambda *arrays: function(*arrays)[:2, 3].reshape(2, -1)[:, :2] ** 2)

    assert_transforms(subject, transform, subject.arrays, 1, 1)


@EACH_SUBJECT
def test_forward_mode_is_refused(subject):
    first, *others = subject.arrays
    with calling(EMULATED), pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda x: subject.on("kernel")(x, *others), [first], [first])


@EACH_SUBJECT
def test_a_second_derivative_names_the_way_out(subject):
    twice = gradient(lambda *arrays: gradient(subject.on("kernel"))(*arrays)[0])
    with calling(EMULATED), pytest.raises(NotImplementedError, match='implementation="xla"'):
        jax.eval_shape(twice, *subject.arrays)


@pytest.mark.jax_versions
def test_remat_can_keep_attentions_result_by_name():
    def transform(function):
        def layers(first, *others):
            policy = jax.checkpoint_policies.save_only_these_names("attention")
            layer = jax.checkpoint(lambda x, _: (x + function(x, *others) / 4, None), policy=policy)
            return jax.lax.scan(layer, first, length=3)[0]

        return gradient(layers)

    assert_transforms(ATTENTION, transform, ATTENTION.arrays, 3, 3)
