"""Follow a fleet's failure rate month by month, as its hours in service grow.

Each month's exact posterior is the next month's prior. The last one equals a single update on the whole year, and an
SVI fit with a Gamma guide is drawn beside it.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam

true_rate = 1.8  # failures per thousand hours
hours = np.linspace(0.5, 6.0, 12)  # thousands, in each month
failures = np.random.default_rng(1).poisson(true_rate * hours)

prior = dist.Gamma(2.0, 0.5)
beliefs = [prior]
for count, exposure in zip(failures, hours):
    month = dist.GammaPoisson(beliefs[-1].concentration, beliefs[-1].rate, exposure)
    beliefs.append(month.posterior(count))

year = dist.GammaPoisson(prior.concentration, prior.rate, hours)
exact = year.posterior(failures)


def model(hours, failures):
    rate = pg.sample("rate", prior)
    with pg.plate("months", len(hours)):
        pg.sample("failures", dist.Poisson(rate * hours), obs=failures)


def guide(hours, failures):
    mean = pg.param("mean", 1.0, constraint=constraints.positive)
    concentration = pg.param("concentration", 1.0, constraint=constraints.positive)
    pg.sample("rate", dist.Gamma(concentration, concentration / mean))


steps = 5000
svi = SVI(model, guide, Adam(lambda step: 0.1 * 0.01 ** (step / steps)), Trace_ELBO(num_particles=8), seed=0)
result = svi.run(steps, hours, failures)
fitted = dist.Gamma(result.params["concentration"], result.params["concentration"] / result.params["mean"])

for name, belief in [("Month by month", beliefs[-1]), ("All at once", exact), ("SVI", fitted)]:
    print(f"{name:>14}: {belief}, mean {belief.mean:.3f}, sd {np.sqrt(belief.variance):.3f}")
print(f"Log evidence {year.log_evidence(failures):.3f}; SVI's lower bound {-result.losses[-500:].mean():.3f}.")
assert dist.kl_divergence(beliefs[-1], exact) < 1e-12
assert dist.kl_divergence(fitted, exact) < 0.005

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
months = np.arange(len(beliefs))
low, middle, high = np.transpose([belief.icdf([0.05, 0.5, 0.95]).numpy() for belief in beliefs])
left.fill_between(months, low, high, alpha=0.25, label="90% interval")
left.plot(months, middle, label="median")
left.scatter(months[1:], failures / hours, s=14, color="0.4", label="that month alone")
left.axhline(true_rate, color="k", linestyle=":", label="true rate")
left.set(xlabel="months of data", ylabel="failures per thousand hours", title="Updating")
left.legend()

grid = np.linspace(0.01, 5, 400)
for month in (0, 3, 12):
    right.plot(grid, np.exp(beliefs[month].log_prob(grid).numpy()), label=f"exact, after {month} months")
right.plot(grid, np.exp(fitted.log_prob(grid).numpy()), "k--", linewidth=1, label="SVI, after 12 months")
right.set(xlabel="failures per thousand hours", ylabel="density", title="Exact and fitted")
right.legend()
figure.savefig("gamma_poisson_updating.png", dpi=120)
