"""The seeded generator of the benchmark's tables.

A seed selects an objective and a random set of traits. The training rows and the test rows are
drawn together from one population, and each trait adds columns and a term of the margin.

A validation score has sampling noise of its own, which must not be taken for optimism. Traits that
increase it therefore have a minimum row count, and outliers and rare positives are stratified.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import numpy as np
import pandas as pd

TARGET_COLUMN = "target"
WEIGHT_COLUMN = "weight"
DATE_COLUMN = "date"
TEST_ROW_COUNT = 40_000
TEST_DAY_COUNT = 30
SECONDS_PER_DAY = 86_400

# The objectives that `tune` infers from the target, so the settings omit them.
INFERRED_OBJECTIVES = ("reg:squarederror", "binary:logistic", "multi:softprob")
CLASSIFICATION_OBJECTIVES = ("binary:logistic", "multi:softprob")
ROBUST_OBJECTIVES = ("reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror")
IDENTITY_LINK_OBJECTIVES = ("reg:squarederror", *ROBUST_OBJECTIVES)
POSITIVE_OBJECTIVES = ("reg:squaredlogerror", "reg:gamma", "reg:tweedie", "count:poisson")
OBJECTIVES = (
    *IDENTITY_LINK_OBJECTIVES,
    *POSITIVE_OBJECTIVES,
    "reg:logistic",
    *CLASSIFICATION_OBJECTIVES,
)
# Common objectives are repeated. The length, 17, is coprime with `WIDE_TABLE_PERIOD`.
OBJECTIVE_CYCLE = (*OBJECTIVES, *INFERRED_OBJECTIVES, *INFERRED_OBJECTIVES[:2], "reg:squarederror")
WIDE_TABLE_PERIOD = 10


class Trait(StrEnum):
    """A property that a generated table may have."""

    DATED = auto()
    STEP_DRIFT = auto()
    TREND_DRIFT = auto()
    SLOPE_DRIFT = auto()
    LATE_CONSTANT_FEATURE = auto()
    LATE_NULL_FEATURE = auto()
    LATE_CATEGORY = auto()
    RARE_FEATURE = auto()
    INTERACTION = auto()
    PURE_INTERACTION = auto()
    INFORMATIVE_MISSING = auto()
    CATEGORY_MEANS = auto()
    CATEGORY_SLOPES = auto()
    OUTLIERS = auto()
    WEIGHTS = auto()
    SKEWED_WEIGHTS = auto()
    ZERO_WEIGHTS = auto()
    DUPLICATES = auto()
    DISCRETE_COLUMNS = auto()
    RARE_CLASS = auto()
    TARGET_OFFSET = auto()
    TINY_TARGET = auto()
    HUGE_TARGET = auto()
    NOISE_COLUMNS = auto()
    WIDE_TABLE = auto()


LEVEL_AND_SLOPE_DRIFT_TRAITS = (Trait.STEP_DRIFT, Trait.TREND_DRIFT, Trait.SLOPE_DRIFT)
LATE_FEATURE_TRAITS = (Trait.LATE_CONSTANT_FEATURE, Trait.LATE_NULL_FEATURE, Trait.LATE_CATEGORY)
DRIFT_TRAITS = frozenset(LEVEL_AND_SLOPE_DRIFT_TRAITS + LATE_FEATURE_TRAITS)


@dataclass(frozen=True, eq=False)
class Case:
    """One generated problem.

    Attributes:
        seed: The argument of `generate_case`.
        objective: The XGBoost objective, whether `settings` names it or `tune` infers it.
        training_table: The features, `TARGET_COLUMN` and, if weighted, `WEIGHT_COLUMN`.
        test_table: Fresh rows, from the `TEST_DAY_COUNT` days after the training rows if dated.
            It has no outliers, which would dominate both models' losses and hide their difference.
        scoring_table: `test_table` with the training table's rate of outliers. Unless
            `has_drift`, the reported score estimates the metric on these rows.
        settings: The keyword arguments of `tune` that define the problem.
        traits: The table's traits, sorted.
    """

    seed: int
    objective: str
    training_table: pd.DataFrame
    test_table: pd.DataFrame
    scoring_table: pd.DataFrame
    settings: dict[str, Any]
    traits: tuple[Trait, ...]

    @property
    def has_drift(self) -> bool:
        """Whether the distribution of the rows depends on the date, late features included."""
        return not DRIFT_TRAITS.isdisjoint(self.traits)


def choose_traits(seed: int) -> tuple[str, frozenset[Trait]]:
    """Return the objective and the traits of `seed`, without generating its tables."""
    rng = np.random.default_rng([seed, 0])
    objective = OBJECTIVE_CYCLE[seed % len(OBJECTIVE_CYCLE)]
    traits: set[Trait] = set()

    def add_one_of(probability: float, *candidates: Trait) -> None:
        if rng.random() < probability:
            traits.add(candidates[rng.integers(len(candidates))])

    if seed % WIDE_TABLE_PERIOD == WIDE_TABLE_PERIOD - 1:
        traits |= {Trait.WIDE_TABLE, Trait.NOISE_COLUMNS}
    else:
        add_one_of(0.1, Trait.DISCRETE_COLUMNS)
    if Trait.DISCRETE_COLUMNS not in traits:
        add_one_of(0.5, Trait.DATED)
        add_one_of(0.3, Trait.RARE_FEATURE)
        add_one_of(0.25, Trait.CATEGORY_MEANS)
        add_one_of(0.2, Trait.CATEGORY_SLOPES)
        add_one_of(0.2, Trait.NOISE_COLUMNS)
    if Trait.DATED in traits:
        add_one_of(0.55, *LEVEL_AND_SLOPE_DRIFT_TRAITS)
        add_one_of(0.5, *LATE_FEATURE_TRAITS)
    add_one_of(0.4, Trait.INTERACTION)
    add_one_of(0.3, Trait.PURE_INTERACTION)
    add_one_of(0.35, Trait.INFORMATIVE_MISSING)
    add_one_of(0.3, Trait.WEIGHTS, Trait.SKEWED_WEIGHTS, Trait.ZERO_WEIGHTS)
    add_one_of(0.2, Trait.DUPLICATES)
    if objective in CLASSIFICATION_OBJECTIVES:
        add_one_of(0.4, Trait.RARE_CLASS)
    if objective in IDENTITY_LINK_OBJECTIVES + POSITIVE_OBJECTIVES:
        add_one_of(0.3, Trait.OUTLIERS)
    if objective in IDENTITY_LINK_OBJECTIVES:
        add_one_of(0.35, Trait.TARGET_OFFSET, Trait.TINY_TARGET, Trait.HUGE_TARGET)
    elif objective in ("reg:squaredlogerror", "reg:gamma", "reg:tweedie"):
        add_one_of(0.2, Trait.HUGE_TARGET)
    return objective, frozenset(traits)


def generate_case(seed: int) -> Case:
    """Return the case of `seed`, a non-negative integer. Equal seeds give equal cases."""
    objective, traits = choose_traits(seed)
    rng = np.random.default_rng([seed, 1])
    mean_copy_count = int(rng.integers(2, 4)) if Trait.DUPLICATES in traits else 1
    training_row_count = _choose_row_count(rng, objective, traits, mean_copy_count)
    margin_count = int(rng.integers(3, 5)) if objective == "multi:softprob" else 1
    population = _Population(rng, traits, training_row_count, margin_count)
    population.add_features()

    noise_scale = rng.uniform(0.6, 2.0)
    clean_target = _draw_target(rng, objective, traits, population.margins, noise_scale)
    target, is_outlier = clean_target, np.zeros(population.row_count, dtype=bool)
    if Trait.OUTLIERS in traits:
        is_outlier = _choose_outliers(rng, training_row_count)
        target = np.where(is_outlier, _draw_outliers(rng, objective, clean_target), clean_target)

    table = pd.DataFrame(population.columns)
    table = table[rng.permutation(table.columns)]
    settings: dict[str, Any] = {}
    if population.integer_categories:
        settings["categorical"] = population.integer_categories
    weights = _draw_weights(rng, traits, population.main_features[0], is_outlier)
    if weights is not None:
        table[WEIGHT_COLUMN] = weights
        settings["weight"] = WEIGHT_COLUMN
        # A zero weight marks an invalid row, so its target is unrelated to its features.
        target = np.where(weights == 0, rng.permutation(clean_target), target)

    target_scale, target_offset = _choose_target_units(rng, traits)
    if (target_scale, target_offset) != (1, 0):
        target = target * target_scale + target_offset
        clean_target = clean_target * target_scale + target_offset
    if objective not in INFERRED_OBJECTIVES:
        settings["params"] = _choose_loss_params(rng, objective, noise_scale * target_scale)

    training_indices = _choose_training_indices(
        rng, is_outlier[:training_row_count], mean_copy_count
    )
    clean_table = table.assign(**{TARGET_COLUMN: clean_target})
    table[TARGET_COLUMN] = target
    return Case(
        seed=seed,
        objective=objective,
        training_table=table.iloc[training_indices].reset_index(drop=True),
        test_table=clean_table.iloc[training_row_count:].reset_index(drop=True),
        scoring_table=table.iloc[training_row_count:].reset_index(drop=True),
        settings=settings,
        traits=tuple(sorted(traits)),
    )


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _choose_row_count(
    rng: np.random.Generator, objective: str, traits: frozenset[Trait], mean_copy_count: int
) -> int:
    """Return the number of training rows before each is repeated `mean_copy_count` times."""
    if Trait.WIDE_TABLE in traits:
        return int(rng.integers(25_500, 34_500)) // mean_copy_count
    min_row_count = 500
    # Time folds score only some rows, and a deviance has twice the relative noise of an RMSE.
    if Trait.DATED in traits or objective in ("reg:pseudohubererror", "reg:gamma", "reg:tweedie"):
        min_row_count = 1_500
    if traits & {Trait.RARE_CLASS, Trait.SKEWED_WEIGHTS}:
        min_row_count = 4_000
    return max(min_row_count, int(_draw_log_uniform(rng, min_row_count, 8_000)) // mean_copy_count)


class _Population:
    """The feature columns and margins of the training rows, followed by those of the test rows."""

    def __init__(
        self,
        rng: np.random.Generator,
        traits: frozenset[Trait],
        training_row_count: int,
        margin_count: int,
    ) -> None:
        self.rng = rng
        self.traits = traits
        self.training_row_count = training_row_count
        self.row_count = training_row_count + TEST_ROW_COUNT
        self.columns: dict[str, Any] = {}
        self.integer_categories: list[str] = []
        self.main_features: list[np.ndarray] = []
        self.margins = np.zeros((self.row_count, margin_count))

    def add_features(self) -> None:
        """Fill `columns` and `margins` according to `traits`."""
        self.add_main_effects()
        if Trait.INTERACTION in self.traits:
            first, second, third = self.main_features[:3]
            self.add_effect(first * second, 0.5, 1.2)
            self.add_effect((second > 0) * third, 0.5, 1.5)
        if Trait.PURE_INTERACTION in self.traits:
            product = self.add_numeric_column("factor_a") * self.add_numeric_column("factor_b")
            self.add_effect(np.sign(product) if self.rng.random() < 0.5 else product, 0.7, 1.5)
        if Trait.INFORMATIVE_MISSING in self.traits:
            self.add_informative_missing_values()
        if Trait.RARE_FEATURE in self.traits:
            self.add_rare_feature()
        if self.traits & {Trait.CATEGORY_MEANS, Trait.CATEGORY_SLOPES}:
            self.add_large_category()
        if Trait.DATED in self.traits:
            relative_time = self.add_date_column()
            self.add_drift(relative_time)
            self.add_late_feature(relative_time)
        if Trait.DISCRETE_COLUMNS not in self.traits:
            self.add_noise_columns()

    def add_effect(self, values: np.ndarray, min_size: float, max_size: float) -> None:
        """Add `values` to each margin, times a coefficient of random sign and size."""
        margin_count = self.margins.shape[1]
        signs = self.rng.choice([-1, 1], margin_count)
        self.margins += np.outer(values, signs * self.rng.uniform(min_size, max_size, margin_count))

    def add_numeric_column(self, name: str) -> np.ndarray:
        """Add the column `name`, and return its standardized latent values."""
        if Trait.DISCRETE_COLUMNS in self.traits:
            level_count = self.rng.integers(2, 5)
            levels = self.rng.integers(level_count, size=self.row_count)
            self.columns[name] = levels
            return (levels - (level_count - 1) / 2) / levels.std()
        values = self.rng.standard_normal(self.row_count)
        match self.rng.integers(4):
            case 0:
                self.columns[name] = 100 * np.exp(values)
            case 1:
                self.columns[name] = np.round(40 + 10 * values).astype(np.int64)
            case _:
                self.columns[name] = values
        return values

    def add_main_effects(self) -> None:
        shapes = (np.positive, np.sign, np.abs, lambda x: np.sin(2 * x), lambda x: x.clip(0))
        feature_count = 3 if Trait.DISCRETE_COLUMNS in self.traits else self.rng.integers(3, 9)
        for index in range(feature_count):
            values = self.add_numeric_column(f"x{index}")
            self.main_features.append(values)
            effect = shapes[self.rng.integers(len(shapes))](values) if index else values
            self.add_effect(effect - effect.mean(), 0.6 * 0.8**index, 1.4 * 0.8**index)

    def add_informative_missing_values(self) -> None:
        values = self.add_numeric_column("measurement")
        is_missing = self.rng.random(self.row_count) < self.rng.uniform(0.05, 0.5)
        self.columns["measurement"] = np.where(is_missing, np.nan, self.columns["measurement"])
        self.add_effect(is_missing - is_missing.mean(), 1.0, 3.0)
        self.add_effect(values * ~is_missing, 0.0, 0.8)

    def add_rare_feature(self) -> None:
        """Add a column that is zero or null in all but 0.3% to 3% of the rows, 15 or more."""
        rate = max(_draw_log_uniform(self.rng, 0.003, 0.03), 15 / self.training_row_count)
        is_active = self.rng.random(self.row_count) < rate
        values = self.rng.uniform(0.5, 1.5, self.row_count)
        self.columns["promotion"] = np.where(is_active, values, self.rng.choice([0, np.nan]))
        self.add_effect(values * is_active, 3.0, 6.0)

    def add_large_category(self) -> None:
        """Add a column of 30 to 1,000 categories, with uniform or Zipf frequencies."""
        max_category_count = min(1_000, self.training_row_count // 10)
        category_count = int(_draw_log_uniform(self.rng, 30, max_category_count))
        frequencies = self.rng.permutation(np.arange(1.0, category_count + 1))
        frequencies **= -self.rng.integers(2)
        codes = self.rng.choice(category_count, self.row_count, p=frequencies / frequencies.sum())
        if self.rng.random() < 0.3:
            self.columns["store"] = codes
            self.integer_categories.append("store")
        else:
            self.columns["store"] = np.strings.add("store_", codes.astype(str))
        if Trait.CATEGORY_MEANS in self.traits:
            self.add_effect(self.rng.standard_normal(category_count)[codes], 0.5, 1.5)
        if Trait.CATEGORY_SLOPES in self.traits:
            slopes = self.rng.standard_normal(category_count)
            self.add_effect(slopes[codes] * self.main_features[0], 0.5, 1.2)

    def add_date_column(self) -> np.ndarray:
        """Add sorted dates, and return them scaled so that the training period is [0, 1)."""
        day_count = self.rng.integers(180, 1_100)
        training_days = self.rng.integers(day_count, size=self.training_row_count)
        test_days = day_count + self.rng.integers(TEST_DAY_COUNT, size=TEST_ROW_COUNT)
        seconds = np.concatenate([training_days, test_days]) * SECONDS_PER_DAY
        if self.rng.random() < 0.3:
            seconds += self.rng.integers(SECONDS_PER_DAY, size=self.row_count)
        seconds.sort()
        start_date = np.datetime64("2021-01-01") + np.timedelta64(self.rng.integers(365), "D")
        self.columns[DATE_COLUMN] = start_date + seconds.astype("timedelta64[s]")
        return seconds / (day_count * SECONDS_PER_DAY)

    def add_drift(self, relative_time: np.ndarray) -> None:
        is_after_change = relative_time >= 1 - _draw_log_uniform(self.rng, 0.05, 0.5)
        if Trait.STEP_DRIFT in self.traits:
            self.add_effect(is_after_change, 1.0, 3.0)
        if Trait.TREND_DRIFT in self.traits:
            self.add_effect(relative_time - 0.5, 1.5, 4.0)
        if Trait.SLOPE_DRIFT in self.traits:
            self.add_effect(is_after_change * self.main_features[0], 0.7, 1.5)

    def add_late_feature(self, relative_time: np.ndarray) -> None:
        """Add a column that is informative only from the last 3% to 20% of the training period."""
        is_late = relative_time >= 1 - self.rng.uniform(0.03, 0.2)
        values = self.rng.random(self.row_count)
        if Trait.LATE_CONSTANT_FEATURE in self.traits:
            self.columns["discount"] = values * is_late
            self.add_effect(values * is_late, 2.0, 5.0)
        if Trait.LATE_NULL_FEATURE in self.traits:
            self.columns["sensor"] = np.where(is_late, values, np.nan)
            self.add_effect((values - 0.5) * is_late, 3.0, 6.0)
        if Trait.LATE_CATEGORY in self.traits:
            is_new_category = is_late & (values < 0.4)
            channels = self.rng.choice(["mail", "phone", "shop", "web"], self.row_count)
            self.columns["channel"] = np.where(is_new_category, "app", channels)
            self.add_effect(is_new_category, 1.5, 4.0)

    def add_noise_columns(self) -> None:
        """Add columns that are independent of the target."""
        if Trait.WIDE_TABLE in self.traits:
            column_count = self.rng.integers(32, 46) - len(self.columns)
        elif Trait.NOISE_COLUMNS in self.traits:
            column_count = self.rng.integers(15, 41)
        else:
            column_count = self.rng.integers(4)
        for index in range(column_count):
            self.add_numeric_column(f"z{index}")


def _compute_softmax(margins: np.ndarray) -> np.ndarray:
    exponentials = np.exp(margins - margins.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _draw_classes(
    rng: np.random.Generator, traits: frozenset[Trait], margins: np.ndarray
) -> np.ndarray:
    """Return labels drawn from `margins`: 0 and 1 if it has one column, and otherwise text."""
    is_binary = margins.shape[1] == 1
    if is_binary:
        margins = np.column_stack([np.zeros(len(margins)), margins])
    probabilities = _compute_softmax(margins)
    if Trait.RARE_CLASS in traits:
        rate = rng.uniform(0.02, 0.05) if is_binary else rng.uniform(0.005, 0.02)
        for _ in range(20):
            margins = margins.copy()
            margins[:, -1] += np.log(rate / probabilities[:, -1].mean())
            probabilities = _compute_softmax(margins)
        if is_binary:
            # Systematic sampling keeps each row's probability, and removes the variance of the
            # number of positives, to which the log loss is nearly proportional.
            positive_counts = np.floor(probabilities[:, 1].cumsum() + rng.random())
            return np.diff(positive_counts, prepend=0).astype(np.int64)
    thresholds = probabilities.cumsum(axis=1)[:, :-1]
    classes = (rng.random((len(margins), 1)) > thresholds).sum(axis=1)
    return classes if is_binary else np.strings.add("class_", classes.astype(str))


def _draw_target(
    rng: np.random.Generator,
    objective: str,
    traits: frozenset[Trait],
    margins: np.ndarray,
    noise_scale: float,
) -> np.ndarray:
    """Return a target from a distribution that suits `objective`, without outliers."""
    if objective in CLASSIFICATION_OBJECTIVES:
        return _draw_classes(rng, traits, margins / noise_scale)
    margin = margins[:, 0]
    if objective in IDENTITY_LINK_OBJECTIVES:
        draw_noise = rng.laplace if objective in ROBUST_OBJECTIVES else rng.normal
        target = margin + draw_noise(0, noise_scale, len(margin))
        # With an integer target, whole rows repeat, not only their features.
        return target.round() if Trait.DISCRETE_COLUMNS in traits else target
    # The saturation keeps a few extreme margins from dominating a deviance.
    relative_mean = np.exp(2.5 * np.tanh(margin / 6))
    match objective:
        case "reg:logistic":
            trial_count = round(20 / noise_scale)
            return rng.binomial(trial_count, relative_mean / (1 + relative_mean)) / trial_count
        case "count:poisson":
            return rng.poisson(relative_mean * _draw_log_uniform(rng, 0.3, 10))
        case "reg:gamma":
            shape = 5 / noise_scale**2
            return rng.gamma(shape, 50 * relative_mean / shape)
        case "reg:tweedie":
            # A Poisson sum of exponentials, with the default `tweedie_variance_power` of 1.5.
            claim_counts = rng.poisson(np.sqrt(relative_mean) * 2 / noise_scale)
            return rng.gamma(claim_counts, 10 * np.sqrt(relative_mean))
        case _:
            return 10 * relative_mean * rng.lognormal(0, 0.4 * noise_scale, len(margin))


def _choose_outliers(rng: np.random.Generator, training_row_count: int) -> np.ndarray:
    """Return a mask of 5 to 30 training rows, and of the same fraction of the test rows.

    Each stratum of consecutive rows has one outlier, so every period has the same rate.
    """
    stratum_count = 5 * int(rng.integers(1, min(6, training_row_count // 500) + 1))
    row_count = training_row_count + TEST_ROW_COUNT
    stratum_size = training_row_count / stratum_count
    strata = np.arange(int(row_count / stratum_size))
    is_outlier = np.zeros(row_count, dtype=bool)
    is_outlier[((strata + rng.random(len(strata))) * stratum_size).astype(int)] = True
    return is_outlier


def _draw_outliers(rng: np.random.Generator, objective: str, target: np.ndarray) -> np.ndarray:
    """Return a corrupt value for each row of `target`."""
    if objective in POSITIVE_OBJECTIVES:
        return np.full_like(target, round(target.mean() * rng.uniform(10, 30)))
    if objective in ROBUST_OBJECTIVES and rng.random() < 0.5:
        # A sentinel such as 99,999,999, which only a robust loss can be expected to tolerate.
        return np.full_like(target, 10.0 ** rng.integers(4, 9) - 1)
    return target + rng.choice([-1, 1], len(target)) * target.std() * rng.uniform(6, 20)


def _draw_weights(
    rng: np.random.Generator, traits: frozenset[Trait], feature: np.ndarray, is_outlier: np.ndarray
) -> np.ndarray | None:
    """Return weights that are correlated with `feature`, or None for an unweighted table."""
    if not traits & {Trait.WEIGHTS, Trait.SKEWED_WEIGHTS, Trait.ZERO_WEIGHTS}:
        return None
    log_weights = np.clip(0.5 * feature + 0.87 * rng.standard_normal(len(feature)), -3, 2.5)
    weights = np.exp((1.5 if Trait.SKEWED_WEIGHTS in traits else 0.5) * log_weights)
    if Trait.ZERO_WEIGHTS in traits:
        weights[rng.random(len(weights)) < rng.uniform(0.05, 0.4)] = 0
    # The outliers then have the same fraction of the weight in the training and the test rows.
    weights[is_outlier] = weights.mean()
    return weights * rng.choice([1, 1, 1, 0.1, 1_000]) / weights.mean()


def _choose_target_units(rng: np.random.Generator, traits: frozenset[Trait]) -> tuple[float, float]:
    """Return the scale and the offset of the target."""
    if Trait.TINY_TARGET in traits:
        return _draw_log_uniform(rng, 1e-7, 1e-2), 0
    if Trait.HUGE_TARGET in traits:
        return _draw_log_uniform(rng, 1e3, 1e9), 0
    if Trait.TARGET_OFFSET in traits:
        return 30, rng.choice([1e5, 1e7, 1e8, 1.7e9])
    return 1, 0


def _choose_loss_params(
    rng: np.random.Generator, objective: str, noise_scale: float
) -> dict[str, Any]:
    """Return the XGBoost parameters that define the loss, which both models must share."""
    params: dict[str, Any] = {"objective": objective}
    if objective == "reg:quantileerror":
        params["quantile_alpha"] = float(rng.choice([0.1, 0.25, 0.5, 0.75, 0.9]))
    if objective == "reg:pseudohubererror":
        params["huber_slope"] = float(f"{2 * noise_scale:.2g}")
    return params


def _choose_training_indices(
    rng: np.random.Generator, is_outlier: np.ndarray, mean_copy_count: int
) -> np.ndarray:
    """Return each row's index `mean_copy_count` times on average, in sorted or random order."""
    copy_counts = np.full(len(is_outlier), mean_copy_count)
    if rng.random() < 0.5:
        random_counts = rng.integers(1, 2 * mean_copy_count, len(is_outlier))
        copy_counts = np.where(is_outlier, mean_copy_count, random_counts)
    indices = np.repeat(np.arange(len(is_outlier)), copy_counts)
    return rng.permutation(indices) if rng.random() < 0.5 else indices
