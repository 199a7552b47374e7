"""The search and the measuring of effects, on errors that add up exactly."""

import math

from hypothesis import given
from hypothesis import strategies as st

from compare_tensors.repairing.search import Search
from compare_tensors.replay.downstream import effects, shares


@given(
    st.lists(st.tuples(st.floats(0.01, 1), st.sampled_from([1, 1, 4, 100])), min_size=1, max_size=30),
    st.floats(0.05, 0.95),
)
def test_the_choice_is_enough_and_beats_the_top_of_the_ranking(items, part):
    powers, costs = (dict(enumerate(column)) for column in zip(*items, strict=True))

    def error(chosen):
        return math.sqrt(sum(power for item, power in powers.items() if item not in chosen))

    limit, ranked = part * error(()), sorted(powers, key=lambda item: (-powers[item], costs[item]))
    top = next(ranked[:count] for count in range(len(ranked) + 1) if error(ranked[:count]) <= limit)
    chosen = Search(powers, costs, error).cheapest(limit, tries=100)
    assert error(chosen) <= limit
    assert sum(map(costs.get, chosen)) <= sum(map(costs.get, top)) * (1 if len(chosen) <= len(top) else 0.5)


@given(st.integers(0, 999))
def test_one_sensitive_node_among_a_thousand_is_measured_alone_in_forty_replays(sensitive):
    replays = []

    def measure(group):
        replays.append(group)
        return len(group) + 5000 * (sensitive in group)

    found = effects(dict.fromkeys(range(1000), 1.0), measure, 40)
    assert len(replays) <= 40 and found[sensitive].is_measured
    assert math.isclose(shares({item: each.power for item, each in found.items()})[sensitive], 5001 / 6000)
