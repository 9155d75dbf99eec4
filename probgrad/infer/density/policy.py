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

    # The most coordinates for which each method is used.
    max_dense_dim: int = 200  # a search for modes, and a Gaussian with a full covariance
    max_student_dim: int = 200  # Student-t proposals: in more dimensions their draws fall at the wrong radius
    max_mixture_dim: int = 20  # the stage between importance sampling and chains
    max_witness_dim: int = 200  # a second opinion on the draws of a guide
    max_piloted_guide_dim: int = 200  # an automatic full-rank guide that starts from a pilot fit
    max_plain_guide_dim: int = 30  # ... and one that has no pilot fit
    max_polished_dim: int = 200  # L-BFGS after SVI, on a loss with no noise

    # Gaussian fits.
    num_starts: int = 8
    max_modes: int = 4
    gaussian_gradients: int = 10_000  # no further mode or restart is taken up after this many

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


POLICY = Policy()
