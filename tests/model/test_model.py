import jax.numpy as jnp
import numpy as np
import pytest

import trialwise as tw
from trialwise.model import Input, Layout


class Rates(tw.Model):
    gain = tw.Unit()
    loss = tw.Unit()
    bias = tw.Real()
    cuts = tw.Cutpoints(2)


def test_a_subclass_adds_parameters_after_those_it_inherits():
    class More(Rates):
        extra = tw.Positive()
        gain = tw.Unit(typical=0.1)

    assert list(More.parameters()) == ["gain", "loss", "bias", "cuts", "extra"]
    assert (More.gain.typical, Rates.gain.typical) == (0.1, 0.5)


def test_fixing_and_tying_make_a_new_model():
    model = Rates.fix(bias=2, cuts=[0, 1]).tie(loss="gain")
    assert list(model.parameters()) == ["gain"]
    assert model.constraints() == {"loss": tw.Tied("gain"), "bias": 2, "cuts": (0, 1)}
    agent = model(gain=0.25)
    assert (agent.loss, agent.bias, agent.cuts.tolist()) == (0.25, 2, [0, 1])
    assert issubclass(model, Rates)
    assert Rates.constraints() == {}


def test_constraints_in_a_class_body_mean_the_same():
    class Written(Rates):
        loss = tw.Tied("gain")
        bias = 2

    assert Written.constraints() == Rates.tie(loss="gain").fix(bias=2).constraints()


def test_ties_follow_a_chain_to_a_fixed_value():
    assert Rates.tie(bias="loss", loss="gain").fix(gain=0.5)().bias == 0.5


@pytest.mark.parametrize(
    ("constrain", "message"),
    [
        (lambda: Rates.fix(gian=0.5), "Did you mean 'gain'"),
        (lambda: Rates.fix(gain=2), "from 0 to 1"),
        (lambda: Rates.fix(cuts=[1, 0]), "increasing"),
        (lambda: Rates.fix(gain=1).fix(gain=0), "no free parameter"),
        (lambda: Rates.tie(loss="gian"), "Did you mean 'gain'"),
        (lambda: Rates.tie(loss="gain", gain="loss"), "gain → loss → gain"),
        (lambda: Rates.tie(loss="bias"), "outside its range"),
        (lambda: Rates.tie(bias="cuts"), "cannot be tied"),
        (lambda: type("Bad", (Rates,), {"gain": -1}), "from 0 to 1"),
        (lambda: type("Bad", (Rates,), {"learn": tw.Unit()}), "cannot name a parameter"),
        (lambda: type("Bad", (Rates,), {"trial": tw.Unit()}), "cannot name a parameter"),
    ],
)
def test_impossible_constraints_are_refused(constrain, message):
    with pytest.raises(tw.InputError, match=message):
        constrain()


def test_a_plain_layout_has_one_natural_input_for_each_number():
    layout = Layout.plain(Rates.tie(loss="gain"))
    assert [each.label for each in layout.inputs] == ["gain", "bias", "cuts[1]", "cuts[2]"]
    agent = layout.agent(jnp.array([0.25, -3, 1, 2]), {})
    assert (agent.gain, agent.loss, agent.bias, agent.cuts.tolist()) == (0.25, 0.25, -3, [1, 2])


def test_slopes_act_before_the_link():
    class Sharp(tw.Model):
        precision = tw.Positive()

    layout = Layout(Sharp, (Input("precision"), Input("precision", "stakes")))
    assert layout.predictors == ["stakes"]
    agent = layout.agent(jnp.array([1.0, -0.5]), {"stakes": 3.0})
    assert float(agent.precision) == pytest.approx(np.exp(1 - 0.5 * 3))


def test_a_task_lists_its_columns_in_order():
    class Rated(tw.Task):
        cue = tw.Stimulus(["a", "b"])
        choice = tw.Response(range(2))

    class Confident(Rated):
        confidence = tw.Response()

    task = Confident()
    assert list(task.columns) == ["cue", "choice", "confidence"]
    assert (task.responses, task.keys) == (["choice", "confidence"], ("participant", "session"))


@pytest.mark.parametrize("levels", [[], [1, 1]])
def test_levels_must_be_distinct(levels):
    with pytest.raises(tw.InputError, match="must be distinct"):
        tw.Response(levels)
