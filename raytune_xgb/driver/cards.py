"""Collecting what new workers have found out about their GPUs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import ray

from raytune_xgb.training.messages import WorkerFailure
from raytune_xgb.training.shards import result_of

_SECONDS_FOR_A_GPU = 180


def check_cards(workers: Sequence[Any]) -> tuple[dict[int, int], list[str]]:
    """Return the free bytes of the usable cards, by their worker's place, and notes on the rest."""
    calls = [worker.check_card.remote() for worker in workers]
    ready, _ = ray.wait(calls, num_returns=len(calls), timeout=_SECONDS_FOR_A_GPU)
    free, problems = {}, defaultdict(list)
    for place, call in enumerate(calls):
        answer = result_of(call) if call in ready else ("A GPU", "Another task or actor holds it.")
        if isinstance(answer, WorkerFailure):
            answer = "A GPU", f"Its worker died during a tiny fit on it. {answer.cause}"
        card, found = answer
        if isinstance(found, int):
            free[place] = found
        else:
            problems[found].append(card)
    return free, [f"{', '.join(cards)} cannot be used. {why}" for why, cards in problems.items()]
