"""The pass marks of every check. `docs/fit-method.md` says how they combine.

A *gap* between two sets of draws is a difference of means in standard deviations, or of log standard deviations.
"""

# Importance weights. These marks were chosen for batches of 4,000 draws or more.
AMPLE_SHARE = 0.5  # of the draws that are effective: enough whatever k-hat is
LEAST_SHARE = 0.375  # enough if k-hat passes too
MAX_KHAT = 0.7
MAX_CORRECTION = 0.15  # the gap that weighting may open, for the unweighted draws to stand
MAX_EVIDENCE_ERROR = 0.3  # in a log evidence that is bridged to the draws of chains

# Markov chains.
MAX_RHAT = 1.05
MIN_ESS = 400
MAX_DIVERGENT = 0.02  # share of the transitions

# The screen, and the population.
MAX_POOL_GAP = 0.1  # between the importance draws and the pool
MAX_MIXING_GAP = 0.1  # between the two groups of particles, and between two spans of sweeps
MAX_MEMORY = 0.2  # a correlation with the first sweep, below which the particles may stop early
MAX_CHAINS_GAP = 0.2  # between chains and the pool, or a population that did not mix

# Tails, as weighted draws show them.
REMOTE = 4000**0.5  # standard deviations: one draw in 4,000 that lay this far out would hold all the variance
MAX_REMOTE = 0.08  # the share of a variance that lies farther out
SURELY_REMOTE = 0.2
MAX_CHAINS_KURTOSIS = 20.0  # above which chains on a small posterior are not taken at their word
LONG_TAILED = 50.0  # a kurtosis, above which the population does not stop early
MAX_THINNING_GAP = 0.15  # between the weighted states of the population and the draws that stand for them

# Tails, as plain draws show them, by the standard error of a log standard deviation.
MAX_SPREAD_ERROR = 0.15
LOOSE_SPREAD_ERROR = 0.08  # both the goal and the mark of costly chains, which stop before their patience is spent
SUSPECT_SPREAD_ERROR = 0.05  # above this, the Pareto shape of the squared deviations must pass too
MAX_SQUARES_SHAPE = 0.8  # at 1 the squares have no mean, so the variance is infinite
SPREAD_ERROR_GOAL = 0.06  # chains that have mixed go on towards this while that is cheap

MAX_ROUNDED = 0.002  # the share of a site's draws that may be too near an edge for a float to tell them from it

# A second opinion on draws from a guide or from chains.
MAX_DISAGREEMENT = 0.15  # the gap between the two
MAX_LOOSE_DISAGREEMENT = 0.25  # ... if either has few effective draws
MIN_WITNESS_ESS = 400  # for a second opinion that failed its own check to count at all
