"""Small curves to build made-up logs from."""

import numpy as np


def noise(rows, size, seed=0):
    return np.random.default_rng(seed).normal(0, size, rows)


def zigzag(rows, size):
    """Noise without luck."""
    return size * (-1) ** np.arange(rows)


def changed(values, rows, to):
    values = np.array(values, dtype=float)
    values[rows] = to
    return values


def level(rows, value, size=0, seed=0):
    return value + noise(rows, size, seed)


def ramp(start, end, rows):
    return np.linspace(start, end, rows)


def then(*parts):
    return np.concatenate(parts)


def settled(rows, size=0, seed=0):
    """A loss that falls from 2 to 1 within ten rows, and stays there."""
    return then(ramp(2, 1, 10), np.ones(rows - 10)) + noise(rows, size, seed)


def lifted(values, rows, by):
    return changed(values, rows, values[rows] + by)
