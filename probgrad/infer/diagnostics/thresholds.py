"""The pass marks of every check. `docs/fit-method.md` says how they combine.

A *gap* between two sets of draws is a difference of means in standard deviations, or of log standard deviations.
"""

# Importance weights. These marks were chosen for batches of 4,000 draws or more.
AMPLE_SHARE = 0.5  # of the draws that are effective: enough whatever k-hat is
LEAST_SHARE = 0.375  # enough if k-hat passes too
MAX_KHAT = 0.7
MAX_CORRECTION = 0.15  # the gap that weighting may open, for the unweighted draws to stand

# Markov chains.
MAX_RHAT = 1.05
MIN_ESS = 400
MAX_DIVERGENT = 0.02  # share of the transitions

# Tails, by the standard error of a log standard deviation.
MAX_SPREAD_ERROR = 0.15
SUSPECT_SPREAD_ERROR = 0.08  # above this, the Pareto shape of the squared deviations must pass too
MAX_SQUARES_SHAPE = 1.0  # at 1 the squares have no mean, so the variance is infinite
SPREAD_ERROR_GOAL = 0.06  # chains that have mixed go on towards this while that is cheap

# A second opinion on the draws of a guide.
MAX_DISAGREEMENT = 0.25  # the gap between the two
MIN_WITNESS_ESS = 400  # of the second opinion's own draws, for it to count
