import math

import numpy as np
import pytest

from parity.locate import bisection


@pytest.mark.parametrize("seed", range(40))
def test_the_search_is_not_misled_by_branches(seed):
    random, count = np.random.default_rng(seed), 200
    inputs, unused = {}, set()
    for at in range(count + 1):  # Up to three branches run side by side, with skips between them.
        overdue = {other for other in unused if at - other >= 3 or at == count}
        inputs[at] = sorted(overdue | {max(at - int(random.integers(1, 6)), -1)})
        unused = unused - set(inputs[at]) | {at}
    culprit, probes = int(random.integers(count)), []
    spoiled = {culprit}
    for at, sources in inputs.items():
        spoiled |= {at} if spoiled.intersection(sources) else set()

    def probe(at):
        probes.append(at)
        return "fail" if at in spoiled else "pass"

    named = {str(at): [str(source) for source in sources] for at, sources in inputs.items()}
    assert bisection.first_bad(named, str(count), lambda name: probe(int(name))) == [str(culprit)]
    assert len(probes) <= 2 * math.log2(count)


def test_a_cut_that_gives_no_verdict_is_not_bad_and_a_masked_fault_is_found():
    chain = {"a": ["in"], "b": ["a"], "c": ["b"], "d": ["c"], "e": ["d"]}
    assert bisection.first_bad(chain, "e", {"a": "pass", "b": "error", "c": "pass", "d": "fail"}.get) == ["d"]
    assert bisection.first_bad(chain, "e", {"a": "pass", "b": "pass", "c": "error", "d": "fail"}.get) == ["c", "d"]
    masked = {"a": ["in"], "b": ["a"], "c": ["b"], "d": ["c", "a"]}
    assert bisection.first_bad(masked, "d", {"a": "fail", "b": "pass", "c": "pass"}.get) == ["a"]
