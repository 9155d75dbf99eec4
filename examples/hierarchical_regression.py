"""A line for each of twelve schools, partly pooled: a school with few pupils borrows its line from the others.

Intercepts and slopes are correlated across schools, and are written in the non-centred form that suits Gaussian guides.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO, init_to_median
from probgrad.infer.autoguide import AutoMultivariateNormal
from probgrad.optim import Adam

rng = np.random.default_rng(1)
pupils = np.array([3, 3, 4, 4, 5, 6, 8, 10, 15, 20, 30, 40])
true_lines = rng.multivariate_normal([1.0, 0.8], [[0.5, 0.1], [0.1, 0.1]], len(pupils))
school = np.repeat(np.arange(len(pupils)), pupils)
hours = rng.normal(size=len(school))
score = rng.normal(true_lines[school, 0] + true_lines[school, 1] * hours, 0.8)


def model(school, hours, score=None):
    typical = pg.sample("typical", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
    spread = pg.sample("spread", dist.HalfNormal(1.0).expand([2]).to_event(1))
    correlation = pg.sample("correlation", dist.LKJCholesky(2, 2.0))
    noise = pg.sample("noise", dist.HalfNormal(2.0))
    schools = pg.groups("schools", school)
    with schools:
        offset = pg.sample("offset", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
        lines = pg.deterministic("lines", typical + spread * (offset @ correlation.T))
    with pg.plate("pupils", len(school)):
        own = lines[schools.index]
        pg.sample("score", dist.Normal(own[:, 0] + own[:, 1] * hours, noise), obs=score)


steps = 6000
guide = AutoMultivariateNormal(model, init_loc_fn=init_to_median)
svi = SVI(model, guide, Adam(lambda step: 0.02 * 0.02 ** (step / steps)), Trace_ELBO(num_particles=4), seed=0)
params = svi.run(steps, school, hours, score).params
lines = guide.sample_posterior(params, sample_shape=(2000,), rng=0)["lines"]

quantiles = guide.quantiles(params, [0.05, 0.5, 0.95])
for label, truth, (low, middle, high) in [
    ("typical intercept", 1.0, quantiles["typical"][:, 0]),
    ("typical slope", 0.8, quantiles["typical"][:, 1]),
    ("noise", 0.8, quantiles["noise"]),
]:
    print(f"{label}: {middle:.2f}, 90% interval [{low:.2f}, {high:.2f}]; the truth is {truth}")

separate = np.array([np.polyfit(hours[school == each], score[school == each], 1)[::-1] for each in range(len(pupils))])
errors = [np.sqrt(np.mean((each - true_lines) ** 2)) for each in (separate, lines.mean(0))]
print(f"Root mean square error of the coefficients: {errors[0]:.2f} fitted separately, {errors[1]:.2f} pooled.")
assert errors[1] < errors[0]

figure, axes = plt.subplots(3, 4, figsize=(11, 7), sharex=True, sharey=True, layout="constrained")
grid = np.linspace(-2.5, 2.5, 30)
design = np.stack([np.ones_like(grid), grid])
for each, axis in enumerate(axes.flat):
    curves = lines[:, each] @ design
    axis.fill_between(grid, *np.quantile(curves, [0.05, 0.95], 0), alpha=0.25, label="pooled, 90%")
    axis.plot(grid, true_lines[each] @ design, "k", linewidth=1, label="truth")
    axis.plot(grid, separate[each] @ design, "C1--", label="this school alone")
    axis.plot(hours[school == each], score[school == each], ".", color="0.4")
    axis.set(title=f"{pupils[each]} pupils", ylim=(-4, 6))
axes[0, 0].legend(fontsize=8)
figure.supxlabel("hours of study, standardised")
figure.supylabel("score")
figure.savefig("hierarchical_regression.png", dpi=110)
