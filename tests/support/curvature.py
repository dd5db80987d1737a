"""A mode and its standard errors by brute force."""

import numpy as np
from scipy import optimize


def mode_and_errors(loss, start, step=1e-3):
    mode, nudges = optimize.minimize(loss, start).x, step * np.eye(len(start))

    def slope(at):
        return np.array([loss(at + each) - loss(at - each) for each in nudges]) / (2 * step)

    hessian = np.array([slope(mode + each) - slope(mode - each) for each in nudges]) / (2 * step)
    return mode, np.sqrt(np.linalg.inv(hessian).diagonal())
