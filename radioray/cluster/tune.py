"""Ray Tune round a `Learner`: a TPE search that resumes with no trial repeated.

Each trial is recorded as it ends, and a resumed search tells those records to a new searcher. Tune's own
snapshots are periodic, so a kill would lose the trials since the last, and they are pickles.
"""

import json
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from radioray import overrides
from radioray.cluster.session import cpu_limit
from radioray.cluster.train import has_gpus, ray_storage
from radioray.extras import require
from radioray.learning.job import Job, as_json, fingerprint
from radioray.learning.loop import Learner, TrainingState, Worker, run_epochs
from radioray.learning.search_results import SearchTrial, sign, write_results
from radioray.learning.search_space import Range, Search, with_settings
from radioray.storage import stores
from radioray.text_tables import one_line

Build = Callable[[Any, Worker], Learner]

# TPE draws at random until it has this many trials to learn from, or a third of a smaller search.
RANDOM_TRIALS = 10
QUIET = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_WARN_THRESHOLD_S": "3600",
}

logger = logging.getLogger(__name__)


def tune_learner(job: Job, recipe: Any, prepare: Callable[[Any], Build], metric: str) -> str:
    """Search `recipe.search` for the best `metric`, which is the lowest if it is a loss, else the highest.

    `prepare(recipe)` runs in the driver before each search and makes the data. The function that it returns
    builds a trial's learner, which is trained by that trial's `recipe.training`.
    """
    require("hyperopt", "sklearn")
    search: Search = recipe.search
    bases = [with_settings(recipe, {**search.in_trials, **fixed}) for fixed in search.combinations()]
    trials = []
    for fixed, base in zip(search.combinations(), bases, strict=True):
        recorder = _TrialRecorder(f"{job.out}/trials/{fingerprint(fixed)}", fixed)
        if len(recorder.trials) < search.trials:
            _search(job, search, partial(_run_trial, prepare(base), base, metric), recorder)
        trials += recorder.trials
    return write_results(job.out, recipe, trials, metric)


class _TrialRecorder(tune.Callback):
    """One search's finished trials, a file each. A failed trial counts, and is recorded with its error."""

    def __init__(self, folder: str, fixed: dict[str, Any]) -> None:
        self._folder, self._fixed = folder, fixed
        urls = [f"{folder}/{name}" for name in stores.list_names(folder) if name.endswith(".json")]
        self.trials = [SearchTrial(**json.loads(stores.read_bytes(url))) for url in urls]

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._record(trial, {key: trial.last_result[key] for key in ("objective", "epochs", "cpu_s")})

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._record(trial, {"error": str(trial.get_error() or "its worker died").strip().splitlines()[-1]})

    def _record(self, trial: Any, outcome: dict[str, Any]) -> None:
        record = {"trial": trial.trial_id, "fixed": self._fixed, "settings": trial.config, **outcome}
        stores.write_atomic(f"{self._folder}/{len(self.trials):05}.json", as_json(record))
        self.trials.append(SearchTrial(**record))
        logger.info("trial %d: %s", len(self.trials), one_line({**self._fixed, **trial.config, **outcome}))


def _search(job: Job, search: Search, run_trial: Callable[..., None], recorder: _TrialRecorder) -> None:
    gpus = search.gpus_per_trial if has_gpus() else 0
    tuner = tune.Tuner(
        tune.with_resources(lambda settings: run_trial(settings, gpus > 0), {"cpu": 1, "gpu": gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_searcher(search, recorder.trials),
            scheduler=_scheduler() if search.early_stopping else None,
            num_samples=search.trials - len(recorder.trials),
            max_concurrent_trials=min(search.parallel, cpu_limit() or search.parallel),
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="ray_tune",
            **ray_storage(job.out),
            callbacks=[recorder],
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=1),
        ),
    )
    with overrides.environment(**QUIET):
        tuner.fit()
    if len(recorder.trials) < search.trials:
        raise KeyboardInterrupt  # Tune caught it, and returned as if all were done.
    store, path = stores.locate(f"{job.out}/ray_tune")
    store.rm(path, recursive=True)


def _searcher(search: Search, done: list[SearchTrial]) -> Any:
    from ray.tune.search.hyperopt import HyperOptSearch

    searcher = HyperOptSearch(
        {path: _domain(values) for path, values in search.space.items()},
        metric="objective",
        mode="max",
        points_to_evaluate=[trial.settings for trial in done] or None,
        n_initial_points=min(RANDOM_TRIALS, math.ceil(search.trials / 3)),
        # A resumed search must not draw its first points again.
        random_state_seed=int(fingerprint(search.seed, len(done))[:8], 16),
    )
    for trial in done:
        searcher.suggest(trial.trial)
        searcher.on_trial_complete(trial.trial, {"objective": trial.objective}, error=bool(trial.error))
    return searcher


def _scheduler() -> ASHAScheduler:
    return ASHAScheduler(metric="objective", mode="max", max_t=10**6, grace_period=2, reduction_factor=3)


def _domain(values: Range) -> Any:
    if values.choice:
        return tune.choice(values.choice)
    return tune.uniform(*values.extremes) if values.uniform else tune.loguniform(*values.extremes)


def _run_trial(build: Build, base: Any, metric: str, settings: dict[str, Any], gpu: bool) -> None:
    """Train one trial. Its score is that of the epoch that `train` would keep."""
    recipe, progress, started_s = with_settings(base, settings), TrainingState(), time.process_time()
    learner = build(recipe, Worker(device="cuda" if gpu else "cpu"))
    for metrics in run_epochs(learner, recipe.training, progress):
        score = progress.best[metric]
        if not math.isfinite(score):
            raise FloatingPointError(f"{metric} is {score}")
        cpu_s = time.process_time() - started_s
        tune.report({"objective": sign(metric) * score, "epochs": metrics["epoch"], "cpu_s": cpu_s})
