"""The sizes and budgets of a fit: which method suits how large a problem, and how much each may spend.

The constants that make one algorithm work stay beside it, and the pass marks are in `diagnostics/thresholds.py`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """A fit reads its policy from its `Budget`."""

    num_draws: int = 4000  # stored by default
    batch_size: int = 4000  # draws that are weighted and checked, however few are stored
    trial_size: int = 200  # draws that show whether a large posterior deserves a whole batch
    promising_share: float = 0.3  # ... which it does if this share of them is effective
    stored_derived_numbers: int = 2**24  # kept of all the draws of deterministic sites
    unasked_numbers: int = 2**27  # in a result that is computed without having been asked for by name

    # Limits, far above real use, past which a fit is refused before it starts.
    max_latents: int = 10**8
    max_draws: int = 10**7
    max_stored_numbers: int = 2**33  # draws times latents

    # The most coordinates for which each method is used.
    max_dense_dim: int = 200  # a search for modes, and a Gaussian with a full covariance
    max_student_dim: int = 200  # Student-t proposals: in more dimensions their draws fall at the wrong radius
    max_mixture_dim: int = 50  # the population
    max_population_first_dim: int = 20  # ... ahead of chains, even for a single mode
    max_cauchy_dim: int = 20  # trust in Cauchy draws to show a tail: beyond this, next to none land in the posterior
    max_witness_dim: int = 200  # a second opinion on the draws of a guide
    max_piloted_guide_dim: int = 200  # an automatic full-rank guide that starts from a pilot fit
    max_plain_guide_dim: int = 30  # ... and one that has no pilot fit
    max_polished_dim: int = 200  # L-BFGS after SVI, on a loss with no noise

    # Gaussian fits.
    num_starts: int = 8
    prior_starts: int = 4  # which take the place of half as many of those
    max_modes: int = 4
    gaussian_gradients: int = 10_000  # no further mode or restart is taken up after this many
    gaussian_work: float = 2e9  # in elements read. A costly fit that is slow to settle is a funnel, and left to chains
    fewest_elbo_iterations: int = 12

    # The screen. A target's *cost* is the rough number of array elements that one value reads.
    prior_draws: int = 4000
    cauchy_draws: int = 2000
    probes: int = 12_000  # gradients, from which the climbers' starts are chosen
    probes_per_dim: int = 1500  # ... of which a few dimensions need fewer
    climber_range: tuple[int, int] = (30, 126)
    screen_work: float = 2e7  # for each of those three batches
    fewest_draws: int = 500  # in each, whatever they cost
    max_ordinary_cost: float = 20_000

    # The population.
    particle_range: tuple[int, int] = (800, 3000)  # in the tempered group; the other has half as many
    values_per_particle: int = 150  # that a whole run usually takes
    population_work: float = 2e10
    population_value_range: tuple[int, int] = (60_000, 4_000_000)

    # Markov chains.
    chains: int = 16
    minor_mode_share: float = 0.01  # a mode with this much of the mass gets a chain of its own
    patient_gradients: int = 150_000  # of sampling, which the chains get however badly they do
    hopeful_gradients: int = 1_500_000  # ... and which they get if they are on course to pass

    # A model that subsamples is still scored on all its rows, up to these sizes.
    max_rows: int = 100_000  # in the subsampled plates
    max_locals: int = 5000  # entries of the latents in those plates
    max_bytes: int = 2**27  # of the model's arguments
    pilot_rows: int = 20_000  # beyond them, a pilot fit on this many rows preconditions SVI

    # The steps of SVI, when the caller sets no bound: enough for `svi_epochs` passes over the data, within this range.
    svi_epochs: int = 300
    svi_step_range: tuple[int, int] = (100_000, 1_000_000)

    # When the caller bounds the steps, the stages that run before or after SVI get this share, within this range.
    # A share below the range would be too few steps to be of use, so SVI keeps it.
    stages_share: float = 0.25
    stages_step_range: tuple[int, int] = (25, 2000)

    def is_costly(self, cost: float) -> bool:
        return cost > self.max_ordinary_cost

    def afford(self, count: int, cost: float) -> int:
        """The size of one of the screen's batches: `count`, or fewer for a costly target."""
        return _within(self.screen_work / (cost + 1), self.fewest_draws, count)

    def elbo_iterations(self, cost: float, most: int) -> int:
        """For one Gaussian, whose objective has this `cost`."""
        return _within(self.gaussian_work / (cost + 1), self.fewest_elbo_iterations, most)

    def most_prior_draws(self, cost: float) -> int:
        """How many to try while few are valid. A target with no cost has not yet run to its end anywhere."""
        return _within(50 * self.screen_work / (cost + 1), 0, 50 * self.prior_draws) if cost else 0

    def climbers(self, probes: int) -> int:
        return _within(probes / 16, *self.climber_range)

    def population_values(self, cost: float) -> int:
        """The values after which the population stops at its next check."""
        return _within(self.population_work / (cost + 1), *self.population_value_range)

    def particles(self, cost: float) -> int:
        return _within(self.population_values(cost) / self.values_per_particle, *self.particle_range)

    def can_temper(self, cost: float) -> bool:
        return self.population_values(cost) >= self.values_per_particle * self.particle_range[0]


def _within(count: float, least: int, most: int) -> int:
    return int(min(max(count, least), most))


POLICY = Policy()
