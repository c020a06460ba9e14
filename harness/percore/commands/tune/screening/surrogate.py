"""A Gaussian process that predicts the logarithm of throughput for set-ups that were not measured.

Two set-ups are taken to be the more alike the fewer settings they differ in. That is a joint
distance and not a sum of effects, so the best batch may differ by layout and by backend. How much
each setting matters is learnt from the trials. So are the noise of a trial, and the drift of the
host, which moves all the trials of a round together. Padding is known without measuring, so the
process predicts the throughput that there would be without it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

from percore.commands.tune.screening.candidates import Candidate

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

# What is believed before any trial, as standard deviations of the logarithm of throughput.
_SPREAD = 0.5  # Between set-ups that have nothing in common.
_QUIRK = 0.02  # Of one set-up, beyond what its neighbours predict.
_NOISE = 0.05  # Of one brief trial.
_DRIFT = 0.05  # Of one round.
_WEIGHT = 0.1  # The distance that a change of one setting makes.
# How far the logarithm of each variance and each weight may plausibly be from those beliefs.
_DOUBT = (1.5, 0.7, 1.0, 1.0)
_DOUBT_OF_WEIGHTS = 1.5
# Throughput rises and then flattens, so a doubling of the batch counts for this much of the last.
_FLATTENING = 0.85
# A model that was fitted to the trials near one peak is too sure that there is no other.
_CAUTION = 1.5
_MOST_FITTED = 160  # Trials. A fit takes time with the cube of their number.


class Surrogate:
    """Predicts for every candidate of a space, from the trials that `condition` was last given."""

    def __init__(self, space: Sequence[Candidate]) -> None:
        columns = zip(*(candidate.choices for candidate in space), strict=True)
        codes = [np.unique(column, return_inverse=True)[1] for column in columns]
        self._categories = [column for column in codes if column.any()]
        doublings = np.log2([candidate.batch for candidate in space])
        scales = (
            (1 - _FLATTENING**doublings) / (1 - _FLATTENING),
            np.log2([candidate.threads for candidate in space]) / 2,
        )
        self._scales = [scale for scale in scales if np.ptp(scale)]
        self._filled = np.log([candidate.filled for candidate in space])
        weights = len(self._categories) + len(self._scales)
        self._believed = np.log([_SPREAD**2, _QUIRK**2, _NOISE**2, _DRIFT**2, *[_WEIGHT] * weights])
        self._doubt = np.array([*_DOUBT, *[_DOUBT_OF_WEIGHTS] * weights])
        self._parameters, self._fitted_on = self._believed, 0

    def condition(self, tried: Indices, rounds: Indices, logs: Floats) -> None:
        """Take in trials: the candidate of each, its round, and the logarithm of its throughput."""
        logs = logs - self._filled[tried]
        self._tried, self._level = tried, float(logs.mean())
        centred = logs - self._level
        if len(logs) >= max(8, 1.4 * self._fitted_on):
            self._fit(tried[:_MOST_FITTED], rounds[:_MOST_FITTED], centred[:_MOST_FITTED])
            self._fitted_on = len(logs) if len(logs) < _MOST_FITTED else 10**9
        _, _, noise, drift = np.exp(self._parameters[:4])
        covariance = self._covariance(tried, tried) + noise * np.eye(len(logs))
        self._factor = np.linalg.cholesky(covariance + drift * (rounds[:, None] == rounds))
        self._whitened = solve_triangular(self._factor, centred, lower=True)

    def predict(self, candidates: Indices) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation for each of some candidates."""
        mean, explained = self._posterior(candidates)
        prior = float(np.exp(self._parameters[:2]).sum())
        return mean, _CAUTION * np.sqrt(np.maximum(prior - (explained**2).sum(axis=0), 0))

    def sample(self, candidates: Indices, count: int, random: np.random.Generator) -> Floats:
        """Return `count` joint draws for some candidates, with a row for each candidate."""
        mean, explained = self._posterior(candidates)
        covariance = self._covariance(candidates, candidates) - explained.T @ explained
        factor = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(candidates)))
        draws: Floats = mean[:, None] + _CAUTION * factor @ random.standard_normal(
            (len(candidates), count)
        )
        return draws

    def _posterior(self, candidates: Indices) -> tuple[Floats, Floats]:
        across = self._covariance(self._tried, candidates)
        explained = solve_triangular(self._factor, across, lower=True)
        return self._level + self._filled[candidates] + explained.T @ self._whitened, explained

    def _distances(self, rows: Indices, columns: Indices) -> Floats:
        """Return, for each setting that varies, the squared distances between some candidates."""
        distances = [codes[rows, None] != codes[columns] for codes in self._categories]
        distances += [(scale[rows, None] - scale[columns]) ** 2 for scale in self._scales]
        return np.array(distances, float).reshape(-1, len(rows), len(columns))

    def _covariance(self, rows: Indices, columns: Indices) -> Floats:
        spread, quirk, _, _, *weights = np.exp(self._parameters)
        distance = np.tensordot(weights, self._distances(rows, columns), 1)
        # This is the rational quadratic kernel, which allows for changes on several scales at once.
        covariance: Floats = spread / (1 + distance) + quirk * (rows[:, None] == columns)
        return covariance

    def _fit(self, tried: Indices, rounds: Indices, centred: Floats) -> None:
        """Find the most probable variances and weights."""
        distances, identity = self._distances(tried, tried), np.eye(len(tried))
        same_candidate, same_round = tried[:, None] == tried, rounds[:, None] == rounds

        def cost(parameters: Floats) -> tuple[float, Floats]:
            """Return the negative logarithm of the posterior density, and its gradient."""
            spread, quirk, noise, drift = np.exp(parameters[:4])
            weights = np.exp(parameters[4:])
            likeness = 1 / (1 + np.tensordot(weights, distances, 1))
            terms = [
                spread * likeness,
                quirk * same_candidate,
                noise * identity,
                drift * same_round,
            ]
            factor = cho_factor(sum(terms), lower=True)
            inverse = cho_solve(factor, identity)
            solved = inverse @ centred
            by_covariance = (inverse - np.outer(solved, solved)) / 2
            by_distance = -spread * likeness**2 * by_covariance
            gradient = [float((by_covariance * term).sum()) for term in terms]
            gradient += list(weights * np.tensordot(distances, by_distance, 2))
            misfit = centred @ solved / 2 + np.log(np.diag(factor[0])).sum()
            surprise = (parameters - self._believed) / self._doubt
            return misfit + surprise @ surprise / 2, gradient + surprise / self._doubt

        bounds = [(middle - math.log(1e3), middle + math.log(1e3)) for middle in self._believed]
        self._parameters = minimize(
            cost, self._parameters, jac=True, bounds=bounds, options={"maxiter": 15}
        ).x
